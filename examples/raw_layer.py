"""Intel's calculation operation by its C names, on EU stall samples. This needs driver 25.44 or later."""

import time

import l0metrics as l0

with l0.open() as runtime:
    api, device = runtime.api, runtime.device()
    device = (device.tiles or [device])[0]
    group = device.metric_group("EuStallSampling")
    with device.activate(group), group.streamer() as streamer:
        time.sleep(0.05)  # Your GPU work goes here.
        raw = streamer.read()

    scopes = api.new("zet_intel_metric_scope_exp_handle_t[1]")
    api.zetIntelMetricScopesGetExp(device.context, device, api.new("uint32_t", 1), scopes)

    groups = api.new("zet_metric_group_handle_t[]", [group])
    description = api.new(
        "zet_intel_metric_calculation_exp_desc_t",
        metricGroupCount=1,
        phMetricGroups=groups,
        metricScopesCount=1,
        phMetricScopes=scopes,
    )
    operation = api.new("zet_intel_metric_calculation_operation_exp_handle_t")
    api.zetIntelMetricCalculationOperationCreateExp(device.context, device, description, operation)

    used, count = api.new("size_t"), api.new("uint32_t")
    api.zetIntelMetricCalculateValuesExp(len(raw), raw, operation[0], True, used, count, None)
    results = api.new(f"zet_intel_metric_result_exp_t[{count[0] * len(group.metrics)}]")
    api.zetIntelMetricCalculateValuesExp(len(raw), raw, operation[0], True, used, count, results)
    api.zetIntelMetricCalculationOperationDestroyExp(operation[0])

    print(f"{count[0]} addresses, the first at IP {results[0].value.ui64:#x}")
