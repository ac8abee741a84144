// Intel's own metric extensions in generation C (compute-runtime 25.44 and later). No loader exports these functions:
// they come from zeDriverGetExtensionFunctionAddress. Their stypes reuse standard values.

typedef uint32_t zet_structure_type_ext_t;
#define ZET_STRUCTURE_TYPE_INTEL_METRIC_SCOPE_PROPERTIES_EXP 0x10006
#define ZET_INTEL_STRUCTURE_TYPE_METRIC_HW_BUFFER_SIZE_EXP_DESC 0x10007
#define ZET_INTEL_STRUCTURE_TYPE_METRIC_GROUP_CALCULATION_EXP_PROPERTIES 0x10008
#define ZET_INTEL_STRUCTURE_TYPE_METRIC_CALCULATION_DESC_EXP 0x10009
#define ZET_INTEL_STRUCTURE_TYPE_METRIC_SOURCE_ID_EXP 0x1000a
#define ZET_INTEL_STRUCTURE_TYPE_METRIC_DECODED_BUFFER_PROPERTIES_EXP 0x1000b
#define ZET_INTEL_STRUCTURE_TYPE_METRIC_CALCULABLE_PROPERTIES_EXP 0x1000c

#define ZE_INTEL_RESULT_WARNING_TIME_PARAMS_IGNORED_EXP 0x40000000
#define ZE_INTEL_RESULT_WARNING_TIME_PARAMS_IGNORED_EXP_OLD 0x40000001  // Our name for its value until 25.48.

// Structs to chain

typedef struct {
    zet_structure_type_ext_t stype;  // ZET_INTEL_STRUCTURE_TYPE_METRIC_SOURCE_ID_EXP
    const void *pNext;
    uint32_t sourceId;
} zet_intel_metric_source_id_exp_t;

typedef struct {
    zet_structure_type_ext_t stype;  // ZET_INTEL_STRUCTURE_TYPE_METRIC_GROUP_CALCULATION_EXP_PROPERTIES
    void *pNext;
    bool isTimeFilterSupported;
} zet_intel_metric_group_calculation_properties_exp_t;

typedef struct {
    zet_structure_type_ext_t stype;  // ZET_INTEL_STRUCTURE_TYPE_METRIC_CALCULABLE_PROPERTIES_EXP
    void *pNext;
    bool isCalculable;
} zet_intel_metric_calculable_properties_exp_t;

typedef struct {
    zet_structure_type_ext_t stype;  // ZET_INTEL_STRUCTURE_TYPE_METRIC_HW_BUFFER_SIZE_EXP_DESC
    const void *pNext;
    size_t sizeInBytes;  // in and out
} zet_intel_metric_hw_buffer_size_exp_desc_t;

// Scopes

typedef struct _zet_intel_metric_scope_exp_handle_t *zet_intel_metric_scope_exp_handle_t;

typedef struct {
    zet_structure_type_ext_t stype;  // ZET_STRUCTURE_TYPE_INTEL_METRIC_SCOPE_PROPERTIES_EXP
    void *pNext;
    uint16_t iD;
    char name[64];
    char description[128];
} zet_intel_metric_scope_properties_exp_t;

ze_result_t zetIntelMetricScopesGetExp(
    zet_context_handle_t context, zet_device_handle_t device, uint32_t *count,
    zet_intel_metric_scope_exp_handle_t *scopes);
ze_result_t zetIntelMetricScopeGetPropertiesExp(
    zet_intel_metric_scope_exp_handle_t scope, zet_intel_metric_scope_properties_exp_t *properties);
// Until 25.48 this took a pointer to the metric, and nothing tells the two forms apart. l0metrics never calls it.
ze_result_t zetIntelMetricSupportedScopesGetExp(
    zet_metric_handle_t metric, uint32_t *count, zet_intel_metric_scope_exp_handle_t *scopes);

// Calculation operations

typedef struct _zet_intel_metric_calculation_operation_exp_handle_t *zet_intel_metric_calculation_operation_exp_handle_t;

typedef uint32_t zet_intel_metric_calculation_result_status_exp_t;
#define ZET_INTEL_METRIC_CALCULATION_EXP_RESULT_VALID 0
#define ZET_INTEL_METRIC_CALCULATION_EXP_RESULT_INVALID 1

typedef struct {
    uint64_t windowStart;  // ns
    uint64_t windowSize;
} zet_intel_metric_calculation_time_window_exp_t;

typedef struct {
    zet_structure_type_ext_t stype;  // ZET_INTEL_STRUCTURE_TYPE_METRIC_CALCULATION_DESC_EXP
    const void *pNext;
    uint32_t metricGroupCount;
    zet_metric_group_handle_t *phMetricGroups;
    uint32_t metricCount;
    zet_metric_handle_t *phMetrics;
    uint32_t timeWindowsCount;
    zet_intel_metric_calculation_time_window_exp_t *pCalculationTimeWindows;
    uint64_t timeAggregationWindow;
    uint32_t metricScopesCount;
    zet_intel_metric_scope_exp_handle_t *phMetricScopes;
} zet_intel_metric_calculation_exp_desc_t;

typedef struct {
    zet_value_t value;
    zet_intel_metric_calculation_result_status_exp_t resultStatus;
} zet_intel_metric_result_exp_t;

ze_result_t zetIntelMetricCalculationOperationCreateExp(
    zet_context_handle_t context, zet_device_handle_t device, zet_intel_metric_calculation_exp_desc_t *desc,
    zet_intel_metric_calculation_operation_exp_handle_t *operation);
ze_result_t zetIntelMetricCalculationOperationDestroyExp(zet_intel_metric_calculation_operation_exp_handle_t operation);
ze_result_t zetIntelMetricCalculationOperationGetReportFormatExp(
    zet_intel_metric_calculation_operation_exp_handle_t operation, uint32_t *count, zet_metric_handle_t *metrics,
    zet_intel_metric_scope_exp_handle_t *scopes);
ze_result_t zetIntelMetricCalculationOperationGetExcludedMetricsExp(
    zet_intel_metric_calculation_operation_exp_handle_t operation, uint32_t *count, zet_metric_handle_t *metrics);
ze_result_t zetIntelMetricCalculateValuesExp(
    size_t raw_size, const uint8_t *raw, zet_intel_metric_calculation_operation_exp_handle_t operation, bool last_call,
    size_t *used_size, uint32_t *report_count, zet_intel_metric_result_exp_t *results);

// Decoding and export

typedef uint32_t zet_intel_metric_export_format_t;
#define ZET_INTEL_METRIC_EXPORT_FORMAT_RAW 0

typedef struct {
    zet_value_t value;
    uint64_t timeStamp;
    uint32_t metricIndex;
    uint32_t metricScopeID;
    uint32_t duration;  // Drivers before 26.27 lack it, so their entries are 24 bytes apart.
} zet_metric_entry_exp2_t;

typedef struct {
    zet_structure_type_ext_t stype;  // ZET_INTEL_STRUCTURE_TYPE_METRIC_DECODED_BUFFER_PROPERTIES_EXP
    void *pNext;
    uint64_t minTimeStamp;
    uint64_t maxTimeStamp;
} zet_intel_metric_decoded_buffer_exp_properties_t;

ze_result_t zetIntelMetricTracerDecodeExp2(
    zet_metric_decoder_exp_handle_t decoder, size_t raw_size, const uint8_t *raw, uint32_t metric_count,
    zet_metric_handle_t *metrics, uint32_t scope_count, zet_intel_metric_scope_exp_handle_t *scopes, size_t *used_size,
    uint32_t *entry_count, zet_metric_entry_exp2_t *entries);
ze_result_t zetIntelMetricTracerDecodeCalculateValuesExp(
    zet_metric_decoder_exp_handle_t decoder, size_t raw_size, size_t *used_size, const uint8_t *raw,
    zet_intel_metric_calculation_operation_exp_handle_t operation, uint32_t *report_count,
    zet_intel_metric_result_exp_t *results);
ze_result_t zetIntelMetricTracerDecodeToBinaryBufferExp(
    zet_metric_decoder_exp_handle_t decoder, size_t *raw_size, const uint8_t *raw,
    zet_intel_metric_calculation_operation_exp_handle_t operation,
    zet_intel_metric_decoded_buffer_exp_properties_t *properties, size_t *decoded_size, uint8_t *decoded);
ze_result_t zetIntelMetricTracerExportExp(
    zet_metric_tracer_exp_handle_t tracer, zet_intel_metric_export_format_t format, size_t *size, void *data);

// Withdrawn: the same from generation A on, until the marker left in 26.14 and the others in 26.27

ze_result_t zetIntelCommandListAppendMarkerExp(
    zet_command_list_handle_t list, zet_metric_group_handle_t group, uint32_t value);
ze_result_t zetIntelMetricTracerCreateExp(
    zet_context_handle_t context, zet_device_handle_t device, uint32_t group_count, zet_metric_group_handle_t *groups,
    zet_metric_tracer_exp_desc_t *desc, ze_event_handle_t notification, zet_metric_tracer_exp_handle_t *tracer);
ze_result_t zetIntelMetricTracerDestroyExp(zet_metric_tracer_exp_handle_t tracer);
ze_result_t zetIntelMetricTracerEnableExp(zet_metric_tracer_exp_handle_t tracer, ze_bool_t synchronous);
ze_result_t zetIntelMetricTracerDisableExp(zet_metric_tracer_exp_handle_t tracer, ze_bool_t synchronous);
ze_result_t zetIntelMetricTracerReadDataExp(zet_metric_tracer_exp_handle_t tracer, size_t *raw_size, uint8_t *raw);
ze_result_t zetIntelMetricDecoderCreateExp(
    zet_metric_tracer_exp_handle_t tracer, zet_metric_decoder_exp_handle_t *decoder);
ze_result_t zetIntelMetricDecoderDestroyExp(zet_metric_decoder_exp_handle_t decoder);
ze_result_t zetIntelMetricDecoderGetDecodableMetricsExp(
    zet_metric_decoder_exp_handle_t decoder, uint32_t *count, zet_metric_handle_t *metrics);
ze_result_t zetIntelMetricTracerDecodeExp(
    zet_metric_decoder_exp_handle_t decoder, size_t *raw_size, uint8_t *raw, uint32_t metric_count,
    zet_metric_handle_t *metrics, uint32_t *set_count, uint32_t *entries_per_set, uint32_t *entry_count,
    zet_metric_entry_exp_t *entries);
