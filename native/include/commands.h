// Command lists and queues, and what metrics put into them: markers and queries.

// Lists and queues

#define ZEL_HANDLE_COMMAND_LIST 4
#define ZE_STRUCTURE_TYPE_COMMAND_QUEUE_DESC 0xe
#define ZE_STRUCTURE_TYPE_COMMAND_LIST_DESC 0xf

typedef struct _ze_command_queue_handle_t *ze_command_queue_handle_t;
typedef struct _ze_command_list_handle_t *ze_command_list_handle_t;
typedef struct _ze_fence_handle_t *ze_fence_handle_t;
typedef ze_command_list_handle_t zet_command_list_handle_t;

typedef uint32_t ze_command_list_flags_t;

typedef uint32_t ze_command_queue_flags_t;
#define ZE_COMMAND_QUEUE_FLAG_IN_ORDER 0x2

typedef uint32_t ze_command_queue_mode_t;
#define ZE_COMMAND_QUEUE_MODE_DEFAULT 0
#define ZE_COMMAND_QUEUE_MODE_SYNCHRONOUS 1
#define ZE_COMMAND_QUEUE_MODE_ASYNCHRONOUS 2

typedef uint32_t ze_command_queue_priority_t;

typedef struct {
    ze_structure_type_t stype;  // ZE_STRUCTURE_TYPE_COMMAND_QUEUE_DESC
    const void *pNext;
    uint32_t ordinal;
    uint32_t index;
    ze_command_queue_flags_t flags;
    ze_command_queue_mode_t mode;
    ze_command_queue_priority_t priority;
} ze_command_queue_desc_t;

typedef struct {
    ze_structure_type_t stype;  // ZE_STRUCTURE_TYPE_COMMAND_LIST_DESC
    const void *pNext;
    uint32_t commandQueueGroupOrdinal;
    ze_command_list_flags_t flags;
} ze_command_list_desc_t;

ze_result_t zeCommandListCreate(
    ze_context_handle_t context, ze_device_handle_t device, const ze_command_list_desc_t *desc,
    ze_command_list_handle_t *list);
ze_result_t zeCommandListCreateImmediate(
    ze_context_handle_t context, ze_device_handle_t device, const ze_command_queue_desc_t *desc,
    ze_command_list_handle_t *list);
ze_result_t zeCommandListClose(ze_command_list_handle_t list);
ze_result_t zeCommandListReset(ze_command_list_handle_t list);
ze_result_t zeCommandListDestroy(ze_command_list_handle_t list);
ze_result_t zeCommandListAppendBarrier(
    ze_command_list_handle_t list, ze_event_handle_t signal, uint32_t wait_count, ze_event_handle_t *waits);
ze_result_t zeCommandListHostSynchronize(ze_command_list_handle_t list, uint64_t timeout_ns);
ze_result_t zeCommandQueueCreate(
    ze_context_handle_t context, ze_device_handle_t device, const ze_command_queue_desc_t *desc,
    ze_command_queue_handle_t *queue);
ze_result_t zeCommandQueueDestroy(ze_command_queue_handle_t queue);
ze_result_t zeCommandQueueExecuteCommandLists(
    ze_command_queue_handle_t queue, uint32_t count, ze_command_list_handle_t *lists, ze_fence_handle_t fence);
ze_result_t zeCommandQueueSynchronize(ze_command_queue_handle_t queue, uint64_t timeout_ns);

// Markers

ze_result_t zetCommandListAppendMetricStreamerMarker(
    zet_command_list_handle_t list, zet_metric_streamer_handle_t streamer, uint32_t value);
ze_result_t zetCommandListAppendMarkerExp(
    zet_command_list_handle_t list, zet_metric_group_handle_t group, uint32_t value);

// Queries

#define ZET_STRUCTURE_TYPE_METRIC_QUERY_POOL_DESC 0x4

typedef struct _zet_metric_query_pool_handle_t *zet_metric_query_pool_handle_t;
typedef struct _zet_metric_query_handle_t *zet_metric_query_handle_t;

typedef uint32_t zet_metric_query_pool_type_t;
#define ZET_METRIC_QUERY_POOL_TYPE_PERFORMANCE 0
#define ZET_METRIC_QUERY_POOL_TYPE_EXECUTION 1

typedef struct {
    zet_structure_type_t stype;  // ZET_STRUCTURE_TYPE_METRIC_QUERY_POOL_DESC
    const void *pNext;
    zet_metric_query_pool_type_t type;
    uint32_t count;
} zet_metric_query_pool_desc_t;

ze_result_t zetMetricQueryPoolCreate(
    zet_context_handle_t context, zet_device_handle_t device, zet_metric_group_handle_t group,
    const zet_metric_query_pool_desc_t *desc, zet_metric_query_pool_handle_t *pool);
ze_result_t zetMetricQueryPoolDestroy(zet_metric_query_pool_handle_t pool);
ze_result_t zetMetricQueryCreate(zet_metric_query_pool_handle_t pool, uint32_t index, zet_metric_query_handle_t *query);
ze_result_t zetMetricQueryDestroy(zet_metric_query_handle_t query);
ze_result_t zetMetricQueryReset(zet_metric_query_handle_t query);
ze_result_t zetMetricQueryGetData(zet_metric_query_handle_t query, size_t *raw_size, uint8_t *raw);
ze_result_t zetCommandListAppendMetricQueryBegin(zet_command_list_handle_t list, zet_metric_query_handle_t query);
ze_result_t zetCommandListAppendMetricQueryEnd(
    zet_command_list_handle_t list, zet_metric_query_handle_t query, ze_event_handle_t signal, uint32_t wait_count,
    ze_event_handle_t *waits);
ze_result_t zetCommandListAppendMetricMemoryBarrier(zet_command_list_handle_t list);
