"""Lists groups and streams ComputeBasic with Intel's PTI library. Prints the groups and the busy shares as JSON."""

import json
import time

import cffi

ffi = cffi.FFI()
ffi.cdef("""
    typedef struct { void *handle; uint8_t address[4]; const char *name; uint8_t uuid[16]; } device;
    typedef struct { void *handle; const char *name, *description; uint32_t type, value_type; char *units; } metric;
    typedef struct { void *handle; uint32_t type, domain, width; metric *metrics; char *name, *description; } group;
    typedef struct { size_t size; void *group; uint32_t period_ns; uint64_t window_ns; } collection;
    typedef union { uint64_t integer; float real; } value;
    int ptiMetricsEnable(void *);
    int ptiMetricsGetDevices(device *, uint32_t *);
    int ptiMetricsGetMetricGroups(void *, group *, uint32_t *);
    int ptiMetricsGetMetricsProperties(void *, metric *);
    int ptiMetricsConfigureCollection(void *, collection *, uint32_t);
    int ptiMetricsStartCollection(void *);
    int ptiMetricsStopCollection(void *);
    int ptiMetricsGetCalculatedData(void *, void *, value *, uint32_t *);
""")
pti = ffi.dlopen("libpti_view.so", ffi.RTLD_NODELETE)
TIME_BASED = 2


def call(name, *arguments):
    result = getattr(pti, f"ptiMetrics{name}")(*arguments)
    assert result == 0, f"ptiMetrics{name} gave {result}"


def listed(name, kind, *owners):
    count = ffi.new("uint32_t *")
    call(name, *owners, ffi.NULL, count)
    items = ffi.new(f"{kind}[]", count[0])
    call(name, *owners, items, count)
    return items, count[0]


call("Enable", ffi.NULL)
devices, _ = listed("GetDevices", "device")
device = devices[0].handle
groups, _ = listed("GetMetricGroups", "group", device)
streamed = {ffi.string(group.name).decode(): group for group in groups if group.type == TIME_BASED}
group = streamed["ComputeBasic"]
metrics = ffi.new("metric[]", group.width)
call("GetMetricsProperties", group.handle, metrics)
column = [ffi.string(metric.name) for metric in metrics].index(b"GPU_BUSY")

call("ConfigureCollection", device, ffi.new("collection *", [ffi.sizeof("collection"), group.handle, 1_000_000]), 1)
call("StartCollection", device)
time.sleep(0.1)
call("StopCollection", device)
values, count = listed("GetCalculatedData", "value", device, group.handle)
print(json.dumps([list(streamed), [values[index].real for index in range(column, count, group.width)]]))
