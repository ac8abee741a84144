// The experimental part of the standard metrics API.

// Tracers and decoders

#define ZET_STRUCTURE_TYPE_METRIC_TRACER_EXP_DESC 0x10008

typedef struct _zet_metric_tracer_exp_handle_t *zet_metric_tracer_exp_handle_t;
typedef struct _zet_metric_decoder_exp_handle_t *zet_metric_decoder_exp_handle_t;

typedef struct {
    zet_structure_type_t stype;  // ZET_STRUCTURE_TYPE_METRIC_TRACER_EXP_DESC
    const void *pNext;
    uint32_t notifyEveryNBytes;
} zet_metric_tracer_exp_desc_t;

typedef struct {
    zet_value_t value;
    uint64_t timeStamp;
    uint32_t metricIndex;  // into the metrics given to the decode call
    ze_bool_t onSubdevice;
    uint32_t subdeviceId;
} zet_metric_entry_exp_t;

ze_result_t zetMetricTracerCreateExp(
    zet_context_handle_t context, zet_device_handle_t device, uint32_t group_count, zet_metric_group_handle_t *groups,
    zet_metric_tracer_exp_desc_t *desc, ze_event_handle_t notification, zet_metric_tracer_exp_handle_t *tracer);
ze_result_t zetMetricTracerDestroyExp(zet_metric_tracer_exp_handle_t tracer);
ze_result_t zetMetricTracerEnableExp(zet_metric_tracer_exp_handle_t tracer, ze_bool_t synchronous);
ze_result_t zetMetricTracerDisableExp(zet_metric_tracer_exp_handle_t tracer, ze_bool_t synchronous);
ze_result_t zetMetricTracerReadDataExp(zet_metric_tracer_exp_handle_t tracer, size_t *raw_size, uint8_t *raw);
ze_result_t zetMetricDecoderCreateExp(
    zet_metric_tracer_exp_handle_t tracer, zet_metric_decoder_exp_handle_t *decoder);
ze_result_t zetMetricDecoderDestroyExp(zet_metric_decoder_exp_handle_t decoder);
ze_result_t zetMetricDecoderGetDecodableMetricsExp(
    zet_metric_decoder_exp_handle_t decoder, uint32_t *count, zet_metric_handle_t *metrics);
ze_result_t zetMetricTracerDecodeExp(
    zet_metric_decoder_exp_handle_t decoder, size_t *raw_size, uint8_t *raw, uint32_t metric_count,
    zet_metric_handle_t *metrics, uint32_t *set_count, uint32_t *entries_per_set, uint32_t *entry_count,
    zet_metric_entry_exp_t *entries);

// More about groups

#define ZET_STRUCTURE_TYPE_METRIC_GROUP_TYPE_EXP 0x10006
#define ZET_STRUCTURE_TYPE_METRIC_SOURCE_ID_EXP 0x10009

typedef uint32_t zet_metric_group_type_exp_flags_t;
#define ZET_METRIC_GROUP_TYPE_EXP_FLAG_EXPORT_DMA_BUF 0x1
#define ZET_METRIC_GROUP_TYPE_EXP_FLAG_USER_CREATED 0x2
#define ZET_METRIC_GROUP_TYPE_EXP_FLAG_OTHER 0x4
#define ZET_METRIC_GROUP_TYPE_EXP_FLAG_MARKER 0x8

typedef struct {
    zet_structure_type_t stype;  // ZET_STRUCTURE_TYPE_METRIC_GROUP_TYPE_EXP
    void *pNext;
    zet_metric_group_type_exp_flags_t type;
} zet_metric_group_type_exp_t;

typedef struct {
    zet_structure_type_t stype;  // ZET_STRUCTURE_TYPE_METRIC_SOURCE_ID_EXP
    void *pNext;
    uint32_t sourceId;
} zet_metric_source_id_exp_t;

ze_result_t zetDeviceGetConcurrentMetricGroupsExp(
    zet_device_handle_t device, uint32_t group_count, zet_metric_group_handle_t *groups, uint32_t *groups_per_set,
    uint32_t *set_count);

// Programmable metrics

#define ZET_STRUCTURE_TYPE_METRIC_PROGRAMMABLE_EXP_PROPERTIES 0x10003
#define ZET_STRUCTURE_TYPE_METRIC_PROGRAMMABLE_PARAM_INFO_EXP 0x10004
#define ZET_STRUCTURE_TYPE_METRIC_PROGRAMMABLE_PARAM_VALUE_INFO_EXP 0x10005

typedef struct _zet_metric_programmable_exp_handle_t *zet_metric_programmable_exp_handle_t;

typedef uint32_t zet_metric_programmable_param_type_exp_t;
#define ZET_METRIC_PROGRAMMABLE_PARAM_TYPE_EXP_DISAGGREGATION 0
#define ZET_METRIC_PROGRAMMABLE_PARAM_TYPE_EXP_LATENCY 1
#define ZET_METRIC_PROGRAMMABLE_PARAM_TYPE_EXP_NORMALIZATION_UTILIZATION 2
#define ZET_METRIC_PROGRAMMABLE_PARAM_TYPE_EXP_NORMALIZATION_AVERAGE 3
#define ZET_METRIC_PROGRAMMABLE_PARAM_TYPE_EXP_NORMALIZATION_RATE 4
#define ZET_METRIC_PROGRAMMABLE_PARAM_TYPE_EXP_NORMALIZATION_BYTES 5
#define ZET_METRIC_PROGRAMMABLE_PARAM_TYPE_EXP_GENERIC 6

typedef uint32_t zet_value_info_type_exp_t;
#define ZET_VALUE_INFO_TYPE_EXP_UINT32 0
#define ZET_VALUE_INFO_TYPE_EXP_UINT64 1
#define ZET_VALUE_INFO_TYPE_EXP_FLOAT32 2
#define ZET_VALUE_INFO_TYPE_EXP_FLOAT64 3
#define ZET_VALUE_INFO_TYPE_EXP_BOOL8 4
#define ZET_VALUE_INFO_TYPE_EXP_UINT8 5
#define ZET_VALUE_INFO_TYPE_EXP_UINT16 6
#define ZET_VALUE_INFO_TYPE_EXP_UINT64_RANGE 7
#define ZET_VALUE_INFO_TYPE_EXP_FLOAT64_RANGE 8

typedef struct {
    zet_structure_type_t stype;  // ZET_STRUCTURE_TYPE_METRIC_PROGRAMMABLE_EXP_PROPERTIES
    void *pNext;
    char name[128];
    char description[128];
    char component[128];
    uint32_t tierNumber;
    uint32_t domain;
    uint32_t parameterCount;
    zet_metric_group_sampling_type_flags_t samplingType;
    uint32_t sourceId;
} zet_metric_programmable_exp_properties_t;

typedef struct {
    zet_structure_type_t stype;  // ZET_STRUCTURE_TYPE_METRIC_PROGRAMMABLE_PARAM_INFO_EXP
    void *pNext;
    zet_metric_programmable_param_type_exp_t type;
    char name[128];
    zet_value_info_type_exp_t valueInfoType;
    zet_value_t defaultValue;
    uint32_t valueInfoCount;
} zet_metric_programmable_param_info_exp_t;

typedef struct {
    uint64_t ui64Min;
    uint64_t ui64Max;
} zet_value_uint64_range_exp_t;

typedef struct {
    double fp64Min;
    double fp64Max;
} zet_value_fp64_range_exp_t;

typedef union {
    uint32_t ui32;
    uint64_t ui64;
    float fp32;
    double fp64;
    ze_bool_t b8;
    uint8_t ui8;
    uint16_t ui16;
    zet_value_uint64_range_exp_t ui64Range;
    zet_value_fp64_range_exp_t fp64Range;
} zet_value_info_exp_t;

typedef struct {
    zet_structure_type_t stype;  // ZET_STRUCTURE_TYPE_METRIC_PROGRAMMABLE_PARAM_VALUE_INFO_EXP
    void *pNext;
    zet_value_info_exp_t valueInfo;
    char description[128];
} zet_metric_programmable_param_value_info_exp_t;

typedef struct {
    zet_value_t value;
} zet_metric_programmable_param_value_exp_t;

ze_result_t zetMetricProgrammableGetExp(
    zet_device_handle_t device, uint32_t *count, zet_metric_programmable_exp_handle_t *programmables);
ze_result_t zetMetricProgrammableGetPropertiesExp(
    zet_metric_programmable_exp_handle_t programmable, zet_metric_programmable_exp_properties_t *properties);
ze_result_t zetMetricProgrammableGetParamInfoExp(
    zet_metric_programmable_exp_handle_t programmable, uint32_t *count,
    zet_metric_programmable_param_info_exp_t *parameters);
ze_result_t zetMetricProgrammableGetParamValueInfoExp(
    zet_metric_programmable_exp_handle_t programmable, uint32_t parameter, uint32_t *count,
    zet_metric_programmable_param_value_info_exp_t *values);
ze_result_t zetMetricCreateFromProgrammableExp(
    zet_metric_programmable_exp_handle_t programmable, zet_metric_programmable_param_value_exp_t *values,
    uint32_t value_count, const char *name, const char *description, uint32_t *count, zet_metric_handle_t *metrics);
ze_result_t zetMetricCreateFromProgrammableExp2(
    zet_metric_programmable_exp_handle_t programmable, uint32_t value_count,
    zet_metric_programmable_param_value_exp_t *values, const char *name, const char *description, uint32_t *count,
    zet_metric_handle_t *metrics);
ze_result_t zetMetricDestroyExp(zet_metric_handle_t metric);
ze_result_t zetDeviceCreateMetricGroupsFromMetricsExp(
    zet_device_handle_t device, uint32_t metric_count, zet_metric_handle_t *metrics, const char *name_prefix,
    const char *description, uint32_t *count, zet_metric_group_handle_t *groups);
ze_result_t zetMetricGroupCreateExp(
    zet_device_handle_t device, const char *name, const char *description,
    zet_metric_group_sampling_type_flags_t sampling_type, zet_metric_group_handle_t *group);
ze_result_t zetMetricGroupAddMetricExp(
    zet_metric_group_handle_t group, zet_metric_handle_t metric, size_t *error_size, char *error);
ze_result_t zetMetricGroupRemoveMetricExp(zet_metric_group_handle_t group, zet_metric_handle_t metric);
ze_result_t zetMetricGroupCloseExp(zet_metric_group_handle_t group);
ze_result_t zetMetricGroupDestroyExp(zet_metric_group_handle_t group);
