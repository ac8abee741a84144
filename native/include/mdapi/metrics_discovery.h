// Intel's Metrics Discovery library, whose C++ interfaces are declared here as C. `make generate` turns this into
// l0metrics/abi/_mdapi_ffi.py.
//
// An object starts with a pointer to its methods, which take the object first. Methods and fields are only ever
// appended, so the structs are flat. A comment gives the version of what came after 1.6: do not touch it before.

typedef uint32_t md_code;

typedef struct md_adapter_group md_adapter_group;
typedef struct md_adapter md_adapter;
typedef struct md_device md_device;
typedef struct md_concurrent_group md_concurrent_group;
typedef struct md_set md_set;
typedef struct md_metric md_metric;
typedef struct md_information md_information;
typedef struct md_equation md_equation;

md_code OpenAdapterGroup(md_adapter_group **group);

// Values

typedef struct {
    uint32_t size;
    uint8_t *data;
} md_bytes;

typedef struct {
    uint32_t type;  // uint32, uint64, float, bool, text, bytes
    union {
        uint32_t uint32;
        uint64_t uint64;
        float float32;
        uint8_t boolean;
        const char *text;
        md_bytes *bytes;
    } value;
} md_typed_value;

typedef struct {
    const char *name;
    md_typed_value value;
} md_symbol;

// Equations

typedef struct {
    uint32_t kind;
    union {
        uint64_t uint64;
        float float32;
        uint32_t operation;
        md_bytes mask;
        struct {
            uint32_t byte_offset;
            uint32_t first_bit;
            uint32_t bit_count;
            uint32_t high_byte_offset;
        } read;
    } operand;
    const char *symbol;
} md_element;

struct md_equation_methods {
    void *destructors[2];
    uint32_t (*GetEquationElementsCount)(md_equation *);
    md_element *(*GetEquationElement)(md_equation *, uint32_t);
};
struct md_equation { struct md_equation_methods *methods; };

// Metrics and information items

typedef struct {
    uint32_t id;
    uint32_t group_id;
    const char *name;
    const char *short_name;
    const char *group;
    const char *long_name;
    const char *alias;
    uint32_t usage_flags;
    uint32_t api_mask;
    uint32_t result_type;
    const char *unit;
    uint32_t type;
    uint64_t low_watermark;
    uint64_t high_watermark;
    uint32_t hardware_unit;
    md_equation *stream_read;
    md_equation *query_read;
    uint32_t delta;
    uint32_t delta_bits;
    md_equation *normalization;
    md_equation *max_value;
} md_metric_params;

struct md_metric_methods {
    void *destructors[2];
    md_metric_params *(*GetParams)(md_metric *);
};
struct md_metric { struct md_metric_methods *methods; };

typedef struct {
    uint32_t id;
    const char *name;
    const char *short_name;
    const char *group;
    const char *long_name;
    uint32_t api_mask;
    uint32_t type;
    const char *unit;
    md_equation *stream_read;
    md_equation *query_read;
    uint32_t delta;  // Called the overflow function here, and never applied.
    uint32_t delta_bits;
} md_information_params;

struct md_information_methods {
    void *destructors[2];
    md_information_params *(*GetParams)(md_information *);
};
struct md_information { struct md_information_methods *methods; };

// Metric sets

typedef struct {
    const char *name;
    const char *short_name;
    uint32_t api_mask;
    uint32_t category_mask;
    uint32_t stream_report_size;
    uint32_t query_report_size;
    uint32_t metric_count;
    uint32_t information_count;
} md_set_params;

struct md_set_methods {
    void *destructors[2];
    md_set_params *(*GetParams)(md_set *);
    md_metric *(*GetMetric)(md_set *, uint32_t);
    md_information *(*GetInformation)(md_set *, uint32_t);
    void *slot_5;
    md_code (*Activate)(md_set *);
    md_code (*Deactivate)(md_set *);
    void *slot_8;
    md_code (*SetApiFiltering)(md_set *, uint32_t api_mask);
    void *slot_10;
    md_code (*CalculateIoMeasurementInformation)(md_set *, md_typed_value *out, uint32_t out_bytes);
    md_code (*CalculateMetrics)(
        md_set *, const uint8_t *raw, uint32_t raw_bytes, md_typed_value *out, uint32_t out_bytes, uint32_t *rows,
        md_typed_value *max_out, uint32_t max_out_bytes);
};
struct md_set { struct md_set_methods *methods; };

// Concurrent groups

typedef struct {
    const char *name;
    const char *description;
    uint32_t measurement_mask;
    uint32_t set_count;
    uint32_t io_information_count;
    uint32_t context_information_count;
} md_concurrent_group_params;

struct md_concurrent_group_methods {
    void *destructors[2];
    md_concurrent_group_params *(*GetParams)(md_concurrent_group *);
    md_set *(*GetMetricSet)(md_concurrent_group *, uint32_t);
    md_code (*OpenIoStream)(md_concurrent_group *, md_set *, uint32_t pid, uint32_t *period_ns, uint32_t *buffer_bytes);
    md_code (*ReadIoStream)(md_concurrent_group *, uint32_t *report_count, uint8_t *reports, uint32_t flags);
    md_code (*CloseIoStream)(md_concurrent_group *);
    md_code (*WaitForReports)(md_concurrent_group *, uint32_t milliseconds);
    md_information *(*GetIoMeasurementInformation)(md_concurrent_group *, uint32_t);
};
struct md_concurrent_group { struct md_concurrent_group_methods *methods; };

// Devices

typedef struct {
    uint32_t major;
    uint32_t minor;
    uint32_t build;
    uint32_t group_count;
    uint32_t symbol_count;
    uint32_t other_counts[3];
    const char *name;
} md_device_params;

struct md_device_methods {
    void *destructors[2];
    md_device_params *(*GetParams)(md_device *);
    md_concurrent_group *(*GetConcurrentGroup)(md_device *, uint32_t);
    md_symbol *(*GetGlobalSymbol)(md_device *, uint32_t);
    void *slots_5_to_6[2];
    md_code (*GetGpuCpuTimestamps)(md_device *, uint64_t *gpu_ns, uint64_t *cpu_ns, uint32_t *cpu);
};
struct md_device { struct md_device_methods *methods; };

// Adapters

typedef struct {
    const char *name;
    uint32_t id_type;  // 2 if the next two are a device number.
    uint32_t node_major;
    uint32_t node_minor;
    uint32_t vendor_id;
    uint32_t subvendor_id;
    uint32_t device_id;
    uint32_t platform_index;
    uint32_t bus;
    uint32_t device;
    uint32_t function;
    uint32_t type;  // 1 integrated, 2 discrete
    uint32_t capabilities;
    uint32_t domain;            // 1.8
    uint32_t sub_device_count;  // 1.9
} md_adapter_params;

struct md_adapter_methods {
    void *destructors[2];
    md_adapter_params *(*GetParams)(md_adapter *);
    void *slot_3;
    md_code (*OpenMetricsDevice)(md_adapter *, md_device **);
    void *slot_5;
    md_code (*CloseMetricsDevice)(md_adapter *, md_device *);
    void *slots_7_to_9[3];
    md_code (*OpenMetricsSubDevice)(md_adapter *, uint32_t, md_device **);  // 1.9
};
struct md_adapter { struct md_adapter_methods *methods; };

typedef struct {
    uint32_t major;
    uint32_t minor;
    uint32_t build;
    uint32_t adapter_count;
} md_adapter_group_params;

struct md_adapter_group_methods {
    void *destructors[2];
    md_adapter_group_params *(*GetParams)(md_adapter_group *);
    md_adapter *(*GetAdapter)(md_adapter_group *, uint32_t);
    md_code (*Close)(md_adapter_group *);
    // The rest is 1.14.
    md_code (*OpenOfflineMetricsDeviceFromBuffer)(md_adapter_group *, const uint8_t *, uint32_t size, md_device **);
    md_code (*CloseOfflineMetricsDevice)(md_adapter_group *, md_device *);
    md_code (*SaveMetricsDeviceToBuffer)(
        md_adapter_group *, md_device *, md_set **sets, uint32_t set_count, uint8_t *buffer, uint32_t *size,
        uint32_t oldest_major, uint32_t oldest_minor);
};
struct md_adapter_group { struct md_adapter_group_methods *methods; };
