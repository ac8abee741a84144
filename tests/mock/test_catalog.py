import gzip
import json

import pytest

import l0metrics as l0
from l0metrics.decode import MetricSet
from l0metrics.mock import MockGpu
from tests.mock.capture import MODELS, MS

PLATFORMS = {"bmg": "BMG", "pvc": "PVC_GT2", "dg2": "ACM_GT3", "tgl": "TGL_GT2"}


@pytest.mark.parametrize("model", MODELS)
def test_groups_have_intels_names_units_and_order(model, reference):
    real = json.loads(gzip.decompress((reference / "metric-names.json.gz").read_bytes()))[PLATFORMS[model]]
    with l0.open(MockGpu(model)) as runtime:
        groups = [group for group in runtime.device(0).metric_groups if group.name != "EuStallSampling"]
        names = [group.name for group in groups if group.sampling == "time"]
        assert "ComputeBasic" in names
        assert names == [name for name in real if name in names]
        for group in groups:
            ours = [metric for metric in group.metrics if metric.component != "Report Meta Data"]
            assert [metric.name for metric in ours] == [name for name, _ in real[group.name]]
            for metric, (_, unit) in zip(ours, real[group.name], strict=True):
                assert unit in (None, metric.unit), metric.name


def test_the_b580s_metrics_have_the_real_drivers_types(reference):
    recorded = json.loads((reference / "driver" / "groups.json").read_text())
    real = {(group["name"], "time" if group["samplingType"] == 2 else "event"): group for group in recorded}
    with l0.open(MockGpu()) as runtime:
        for group in runtime.device(0).metric_groups:
            expected = real[group.name, group.sampling]
            assert group.domain == expected["domain"]
            assert [(m.name, m.type, m.value_type) for m in group.metrics] == [
                (
                    m["name"],
                    m["metricType"].removeprefix("ZET_METRIC_TYPE_").removesuffix("_EXP").lower(),
                    m["resultType"].removeprefix("ZET_VALUE_TYPE_").replace("BOOL8", "BOOL").lower(),
                )
                for m in expected["metrics"]
            ]


@pytest.mark.parametrize("model", MODELS)
def test_every_group_streams_and_its_export_decodes_to_the_same_values(model):
    gpu = MockGpu(model)
    with l0.open(gpu) as runtime:
        device = runtime.device(0)
        for group in (group for group in device.metric_groups if group.sampling == "time"):
            with device.activate(group), group.streamer(period_ns=MS) as streamer:
                gpu.run(5 * MS, read_bytes=10**8, write_bytes=10**7, slm_bytes=10**7, flop={"fp32": 1e9})
                raw = streamer.read()
            decoded = MetricSet.from_export(group.export(raw), platform=model).evaluate()
            calculated = group.calculate(raw)
            assert len(calculated) >= 4
            for metric in group.metrics:
                assert list(decoded[metric.name]) == list(calculated[metric.name])
                if metric.unit == "percent":
                    assert calculated[metric.name].max() <= 100.01, metric.name
