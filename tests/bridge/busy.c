/* Lists the first GPU's time-based groups, streams ComputeBasic for a moment, and prints each report's busy share. */
#include <level_zero/zet_api.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define CHECK(call)                                           \
    do {                                                      \
        ze_result_t result = call;                            \
        if (result != ZE_RESULT_SUCCESS) {                    \
            fprintf(stderr, "%s gave %#x\n", #call, result);  \
            exit(1);                                          \
        }                                                     \
    } while (0)

static zet_metric_group_handle_t list_groups(ze_device_handle_t device, const char *wanted) {
    uint32_t count = 0;
    CHECK(zetMetricGroupGet(device, &count, NULL));
    zet_metric_group_handle_t groups[count], found = NULL;
    CHECK(zetMetricGroupGet(device, &count, groups));
    for (uint32_t i = 0; i < count; i++) {
        zet_metric_group_properties_t group = {.stype = ZET_STRUCTURE_TYPE_METRIC_GROUP_PROPERTIES};
        CHECK(zetMetricGroupGetProperties(groups[i], &group));
        if (group.samplingType & ZET_METRIC_GROUP_SAMPLING_TYPE_FLAG_TIME_BASED) {
            printf("group %s\n", group.name);
            if (!strcmp(group.name, wanted))
                found = groups[i];
        }
    }
    return found;
}

static void print_metric(zet_metric_group_handle_t group, size_t size, const uint8_t *raw, const char *wanted) {
    const zet_metric_group_calculation_type_t type = ZET_METRIC_GROUP_CALCULATION_TYPE_METRIC_VALUES;
    uint32_t width = 0, count = 0;
    CHECK(zetMetricGet(group, &width, NULL));
    zet_metric_handle_t metrics[width];
    CHECK(zetMetricGet(group, &width, metrics));
    CHECK(zetMetricGroupCalculateMetricValues(group, type, size, raw, &count, NULL));
    zet_typed_value_t *values = calloc(count, sizeof *values);
    CHECK(zetMetricGroupCalculateMetricValues(group, type, size, raw, &count, values));
    for (uint32_t column = 0; column < width; column++) {
        zet_metric_properties_t metric = {.stype = ZET_STRUCTURE_TYPE_METRIC_PROPERTIES};
        CHECK(zetMetricGetProperties(metrics[column], &metric));
        if (!strcasecmp(metric.name, wanted))
            for (uint32_t i = column; i < count; i += width)
                printf("busy %f\n", values[i].value.fp32);
    }
    free(values);
}

int main(int argc, char **argv) {
    uint32_t one = 1;
    ze_driver_handle_t driver;
    ze_device_handle_t device;
    ze_device_properties_t properties = {.stype = ZE_STRUCTURE_TYPE_DEVICE_PROPERTIES};
    setenv("ZET_ENABLE_METRICS", "1", 1);
    CHECK(zeInit(0));
    CHECK(zeDriverGet(&one, &driver));
    CHECK(zeDeviceGet(driver, &one, &device));
    CHECK(zeDeviceGetProperties(device, &properties));
    printf("device %s\n", properties.name);
    zet_metric_group_handle_t group = list_groups(device, "ComputeBasic");

    ze_context_handle_t context;
    zet_metric_streamer_handle_t streamer;
    zet_metric_streamer_desc_t stream = {ZET_STRUCTURE_TYPE_METRIC_STREAMER_DESC, NULL, 1024, 1000000};
    CHECK(zeContextCreate(driver, &(ze_context_desc_t){.stype = ZE_STRUCTURE_TYPE_CONTEXT_DESC}, &context));
    CHECK(zetContextActivateMetricGroups(context, device, 1, &group));
    CHECK(zetMetricStreamerOpen(context, device, group, &stream, NULL, &streamer));
    usleep(50000);
    size_t size = 0;
    CHECK(zetMetricStreamerReadData(streamer, UINT32_MAX, &size, NULL));
    uint8_t *raw = malloc(size);
    CHECK(zetMetricStreamerReadData(streamer, UINT32_MAX, &size, raw));
    CHECK(zetMetricStreamerClose(streamer));
    CHECK(zetContextActivateMetricGroups(context, device, 0, NULL));
    CHECK(zeContextDestroy(context));

    print_metric(group, size, raw, argc > 1 ? argv[1] : "GPU_BUSY");
    free(raw);
    return 0;
}
