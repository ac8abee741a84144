// Intel's calculation operations in generation A (compute-runtime 25.18 to 25.31). Results are laid out as in intel.h.

#define ZET_INTEL_STRUCTURE_TYPE_METRIC_GROUP_CALCULATE_EXP_PROPERTIES 0x10008
#define ZET_INTEL_STRUCTURE_TYPE_METRIC_CALCULATE_DESC_EXP 0x10009
#define ZET_INTEL_METRIC_CALCULATE_EXP_RESULT_VALID 0
#define ZET_INTEL_METRIC_CALCULATE_EXP_RESULT_INVALID 1

typedef struct _zet_intel_metric_calculate_operation_exp_handle_t *zet_intel_metric_calculate_operation_exp_handle_t;

typedef struct {
    zet_structure_type_ext_t stype;  // ZET_INTEL_STRUCTURE_TYPE_METRIC_GROUP_CALCULATE_EXP_PROPERTIES
    void *pNext;
    bool isTimeFilterSupported;
} zet_intel_metric_group_calculate_properties_exp_t;

typedef struct {
    uint64_t windowStart;  // ns
    uint64_t windowSize;
} zet_intel_metric_calculate_time_window_exp_t;

typedef struct {
    zet_structure_type_ext_t stype;  // ZET_INTEL_STRUCTURE_TYPE_METRIC_CALCULATE_DESC_EXP
    const void *pNext;
    uint32_t metricGroupCount;
    zet_metric_group_handle_t *phMetricGroups;
    uint32_t metricCount;
    zet_metric_handle_t *phMetrics;
    uint32_t timeWindowsCount;
    zet_intel_metric_calculate_time_window_exp_t *pCalculateTimeWindows;
    uint64_t timeAggregationWindow;
} zet_intel_metric_calculate_exp_desc_t;

ze_result_t zetIntelMetricCalculateOperationCreateExp(
    zet_context_handle_t context, zet_device_handle_t device, zet_intel_metric_calculate_exp_desc_t *desc,
    uint32_t *excluded_count, zet_metric_handle_t *excluded,
    zet_intel_metric_calculate_operation_exp_handle_t *operation);
ze_result_t zetIntelMetricCalculateOperationDestroyExp(zet_intel_metric_calculate_operation_exp_handle_t operation);
ze_result_t zetIntelMetricCalculateGetReportFormatExp(
    zet_intel_metric_calculate_operation_exp_handle_t operation, uint32_t *count, zet_metric_handle_t *metrics);
// The driver's name has no `_A`. Generation C uses that name too, with other parameters.
ze_result_t zetIntelMetricCalculateValuesExp_A(
    size_t raw_size, size_t *offset, const uint8_t *raw, zet_intel_metric_calculate_operation_exp_handle_t operation,
    uint32_t *report_count, zet_intel_metric_result_exp_t *results);
ze_result_t zetIntelMetricCalculateMultipleValuesExp(
    size_t raw_size, size_t *offset, const uint8_t *raw, zet_intel_metric_calculate_operation_exp_handle_t operation,
    uint32_t *set_count, uint32_t *reports_per_set, uint32_t *report_count, zet_intel_metric_result_exp_t *results);
ze_result_t zetIntelMetricDecodeCalculateMultipleValuesExp(
    zet_metric_decoder_exp_handle_t decoder, size_t raw_size, size_t *offset, const uint8_t *raw,
    zet_intel_metric_calculate_operation_exp_handle_t operation, uint32_t *set_count, uint32_t *reports_per_set,
    uint32_t *report_count, zet_intel_metric_result_exp_t *results);
ze_result_t zetIntelMetricDecodeToBinaryBufferExp(
    zet_metric_decoder_exp_handle_t decoder, size_t *raw_size, const uint8_t *raw,
    zet_intel_metric_calculate_operation_exp_handle_t operation,
    zet_intel_metric_decoded_buffer_exp_properties_t *properties, size_t *decoded_size, uint8_t *decoded);
