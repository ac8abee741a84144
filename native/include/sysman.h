// Sysman: clocks, energy, temperature, memory and engine use.

// Drivers and devices

#define ZES_MAX_UUID_SIZE 16

typedef ze_driver_handle_t zes_driver_handle_t;
typedef ze_device_handle_t zes_device_handle_t;
typedef uint32_t zes_structure_type_t;
typedef uint32_t zes_init_flags_t;

typedef struct {
    uint8_t id[ZES_MAX_UUID_SIZE];
} zes_uuid_t;

ze_result_t zesInit(zes_init_flags_t flags);
ze_result_t zesDriverGet(uint32_t *count, zes_driver_handle_t *drivers);
ze_result_t zesDriverGetDeviceByUuidExp(zes_driver_handle_t driver, zes_uuid_t uuid, zes_device_handle_t *device,
                                        ze_bool_t *on_tile, uint32_t *tile);

// Clocks, in MHz. A negative value is unknown.

#define ZES_STRUCTURE_TYPE_FREQ_PROPERTIES 0x9
#define ZES_STRUCTURE_TYPE_FREQ_STATE 0x1b

typedef struct _zes_freq_handle_t *zes_freq_handle_t;

typedef uint32_t zes_freq_domain_t;
#define ZES_FREQ_DOMAIN_GPU 0
#define ZES_FREQ_DOMAIN_MEMORY 1

typedef uint32_t zes_freq_throttle_reason_flags_t;
#define ZES_FREQ_THROTTLE_REASON_FLAG_AVE_PWR_CAP 0x1
#define ZES_FREQ_THROTTLE_REASON_FLAG_BURST_PWR_CAP 0x2
#define ZES_FREQ_THROTTLE_REASON_FLAG_CURRENT_LIMIT 0x4
#define ZES_FREQ_THROTTLE_REASON_FLAG_THERMAL_LIMIT 0x8
#define ZES_FREQ_THROTTLE_REASON_FLAG_PSU_ALERT 0x10
#define ZES_FREQ_THROTTLE_REASON_FLAG_SW_RANGE 0x20
#define ZES_FREQ_THROTTLE_REASON_FLAG_HW_RANGE 0x40
#define ZES_FREQ_THROTTLE_REASON_FLAG_VOLTAGE 0x80
#define ZES_FREQ_THROTTLE_REASON_FLAG_THERMAL 0x100
#define ZES_FREQ_THROTTLE_REASON_FLAG_POWER 0x200

typedef struct {
    zes_structure_type_t stype;  // ZES_STRUCTURE_TYPE_FREQ_PROPERTIES
    void *pNext;
    zes_freq_domain_t type;
    ze_bool_t onSubdevice;
    uint32_t subdeviceId;
    ze_bool_t canControl;
    ze_bool_t isThrottleEventSupported;
    double min;
    double max;
} zes_freq_properties_t;

typedef struct {
    double min;
    double max;
} zes_freq_range_t;

typedef struct {
    zes_structure_type_t stype;  // ZES_STRUCTURE_TYPE_FREQ_STATE
    const void *pNext;
    double currentVoltage;
    double request;
    double tdp;
    double efficient;
    double actual;
    zes_freq_throttle_reason_flags_t throttleReasons;
} zes_freq_state_t;

ze_result_t zesDeviceEnumFrequencyDomains(zes_device_handle_t device, uint32_t *count, zes_freq_handle_t *domains);
ze_result_t zesFrequencyGetProperties(zes_freq_handle_t domain, zes_freq_properties_t *properties);
ze_result_t zesFrequencyGetAvailableClocks(zes_freq_handle_t domain, uint32_t *count, double *steps);
ze_result_t zesFrequencyGetRange(zes_freq_handle_t domain, zes_freq_range_t *limits);
ze_result_t zesFrequencySetRange(zes_freq_handle_t domain, const zes_freq_range_t *limits);
ze_result_t zesFrequencyGetState(zes_freq_handle_t domain, zes_freq_state_t *state);

// Energy, in microjoules, with a timestamp in microseconds

#define ZES_STRUCTURE_TYPE_POWER_PROPERTIES 0xd
#define ZES_STRUCTURE_TYPE_POWER_LIMIT_EXT_DESC 0x27
#define ZES_STRUCTURE_TYPE_POWER_EXT_PROPERTIES 0x28

typedef struct _zes_pwr_handle_t *zes_pwr_handle_t;
typedef uint32_t zes_power_level_t;
typedef uint32_t zes_power_source_t;
typedef uint32_t zes_limit_unit_t;

typedef uint32_t zes_power_domain_t;
#define ZES_POWER_DOMAIN_UNKNOWN 0
#define ZES_POWER_DOMAIN_CARD 1
#define ZES_POWER_DOMAIN_PACKAGE 2
#define ZES_POWER_DOMAIN_STACK 3

typedef struct {
    zes_structure_type_t stype;  // ZES_STRUCTURE_TYPE_POWER_PROPERTIES
    void *pNext;
    ze_bool_t onSubdevice;
    uint32_t subdeviceId;
    ze_bool_t canControl;
    ze_bool_t isEnergyThresholdSupported;
    int32_t defaultLimit;
    int32_t minLimit;
    int32_t maxLimit;
} zes_power_properties_t;

typedef struct {
    zes_structure_type_t stype;  // ZES_STRUCTURE_TYPE_POWER_LIMIT_EXT_DESC
    const void *pNext;
    zes_power_level_t level;
    zes_power_source_t source;
    zes_limit_unit_t limitUnit;
    ze_bool_t enabledStateLocked;
    ze_bool_t enabled;
    ze_bool_t intervalValueLocked;
    int32_t interval;
    ze_bool_t limitValueLocked;
    int32_t limit;
} zes_power_limit_ext_desc_t;

typedef struct {
    zes_structure_type_t stype;  // ZES_STRUCTURE_TYPE_POWER_EXT_PROPERTIES
    void *pNext;
    zes_power_domain_t domain;
    zes_power_limit_ext_desc_t *defaultLimit;
} zes_power_ext_properties_t;

typedef struct {
    uint64_t energy;
    uint64_t timestamp;
} zes_power_energy_counter_t;

ze_result_t zesDeviceEnumPowerDomains(zes_device_handle_t device, uint32_t *count, zes_pwr_handle_t *domains);
ze_result_t zesPowerGetProperties(zes_pwr_handle_t domain, zes_power_properties_t *properties);
ze_result_t zesPowerGetEnergyCounter(zes_pwr_handle_t domain, zes_power_energy_counter_t *counter);

// Temperature, in degrees Celsius

#define ZES_STRUCTURE_TYPE_TEMP_PROPERTIES 0x14

typedef struct _zes_temp_handle_t *zes_temp_handle_t;

typedef uint32_t zes_temp_sensors_t;
#define ZES_TEMP_SENSORS_GLOBAL 0
#define ZES_TEMP_SENSORS_GPU 1

typedef struct {
    zes_structure_type_t stype;  // ZES_STRUCTURE_TYPE_TEMP_PROPERTIES
    void *pNext;
    zes_temp_sensors_t type;
    ze_bool_t onSubdevice;
    uint32_t subdeviceId;
    double maxTemperature;
    ze_bool_t isCriticalTempSupported;
    ze_bool_t isThreshold1Supported;
    ze_bool_t isThreshold2Supported;
} zes_temp_properties_t;

ze_result_t zesDeviceEnumTemperatureSensors(zes_device_handle_t device, uint32_t *count, zes_temp_handle_t *sensors);
ze_result_t zesTemperatureGetProperties(zes_temp_handle_t sensor, zes_temp_properties_t *properties);
ze_result_t zesTemperatureGetState(zes_temp_handle_t sensor, double *temperature);

// Memory, in bytes

#define ZES_STRUCTURE_TYPE_MEM_PROPERTIES 0xb
#define ZES_STRUCTURE_TYPE_MEM_STATE 0x1e

typedef struct _zes_mem_handle_t *zes_mem_handle_t;
typedef uint32_t zes_mem_type_t;
typedef uint32_t zes_mem_health_t;

typedef uint32_t zes_mem_loc_t;
#define ZES_MEM_LOC_DEVICE 1

typedef struct {
    zes_structure_type_t stype;  // ZES_STRUCTURE_TYPE_MEM_PROPERTIES
    void *pNext;
    zes_mem_type_t type;
    ze_bool_t onSubdevice;
    uint32_t subdeviceId;
    zes_mem_loc_t location;
    uint64_t physicalSize;
    int32_t busWidth;
    int32_t numChannels;
} zes_mem_properties_t;

typedef struct {
    zes_structure_type_t stype;  // ZES_STRUCTURE_TYPE_MEM_STATE
    const void *pNext;
    zes_mem_health_t health;
    uint64_t free;
    uint64_t size;
} zes_mem_state_t;

ze_result_t zesDeviceEnumMemoryModules(zes_device_handle_t device, uint32_t *count, zes_mem_handle_t *modules);
ze_result_t zesMemoryGetProperties(zes_mem_handle_t memory, zes_mem_properties_t *properties);
ze_result_t zesMemoryGetState(zes_mem_handle_t memory, zes_mem_state_t *state);

// Engine use. Only the ratio of the two counters' increases has a meaning.

#define ZES_STRUCTURE_TYPE_ENGINE_PROPERTIES 0x5

typedef struct _zes_engine_handle_t *zes_engine_handle_t;

typedef uint32_t zes_engine_group_t;
#define ZES_ENGINE_GROUP_ALL 0
#define ZES_ENGINE_GROUP_COMPUTE_ALL 1
#define ZES_ENGINE_GROUP_COMPUTE_SINGLE 4
#define ZES_ENGINE_GROUP_RENDER_SINGLE 5

typedef struct {
    zes_structure_type_t stype;  // ZES_STRUCTURE_TYPE_ENGINE_PROPERTIES
    void *pNext;
    zes_engine_group_t type;
    ze_bool_t onSubdevice;
    uint32_t subdeviceId;
} zes_engine_properties_t;

typedef struct {
    uint64_t activeTime;
    uint64_t timestamp;
} zes_engine_stats_t;

ze_result_t zesDeviceEnumEngineGroups(zes_device_handle_t device, uint32_t *count, zes_engine_handle_t *groups);
ze_result_t zesEngineGetProperties(zes_engine_handle_t group, zes_engine_properties_t *properties);
ze_result_t zesEngineGetActivity(zes_engine_handle_t group, zes_engine_stats_t *activity);
