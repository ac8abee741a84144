"""With two drivers the loader may wrap handles, which the zetIntel* calls cannot take."""

import json

import pytest

from tests.bridge.conftest import output_of

EVERY_CALL = """
    import json, time
    import l0metrics as l0

    def exercise(device):
        done = {}
        for group in [g for g in device.metric_groups if g.name in ("EuStallSampling", "ComputeBasic")]:
            with device.activate(group):
                if group.sampling == "event":
                    with device.command_list() as commands:
                        with commands.query(group) as query:
                            time.sleep(0.01)
                        commands.memory_barrier()
                        done["query"] = int(query.result()["GpuTime"][0])
                    continue
                with device.tracer([group]) as tracer, tracer.decoder() as decoder:
                    tracer.enable(); time.sleep(0.02); tracer.disable()
                    assert len(decoder.decode(tracer.read())[group.name])
                with group.streamer(buffer_bytes=2**20) as streamer, device.command_list() as commands:
                    time.sleep(0.02)
                    if group.name == "ComputeBasic":
                        commands.mark(group, 9)
                        time.sleep(0.01)
                    raw = streamer.read()
                with device.calculation([group]) as operation:
                    assert len(operation.calculate(raw, final=True))
                    done[group.name] = operation.native
                if group.name == "ComputeBasic":
                    assert 9 in group.markers(raw)["StreamMarker"]
        try:
            device.calculation([device.metric_group("EuStallSampling")], native=True).close()
        except l0.UnsupportedError as error:
            done["refusal"] = str(error)
        return done

    with l0.open("level-zero") as runtime:
        print(json.dumps({device.info.family: exercise(device) for device in runtime.devices}))
"""


@pytest.mark.parametrize(
    ("generation", "wrap_intel", "mdapi"),
    [
        ("open", False, False),
        ("A", True, False),
        ("C", True, False),
        pytest.param("C", False, True, marks=pytest.mark.mdapi),
        pytest.param("open", True, True, marks=pytest.mark.mdapi),
    ],
)
def test_every_call_works_or_refuses_cleanly(two_drivers, generation, wrap_intel, mdapi):
    done = json.loads(output_of(two_drivers(EVERY_CALL, generation=generation, wrap_intel=wrap_intel, mdapi=mdapi)))
    assert (done["bmg"]["EuStallSampling"], done["pvc"]["EuStallSampling"]) == (not wrap_intel, False)
    assert "wraps handles" in done["pvc"]["refusal"]
    assert ("query" in done["bmg"], "query" in done["pvc"]) == (mdapi, True)
