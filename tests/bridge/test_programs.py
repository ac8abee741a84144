"""Programs that know nothing of l0metrics, on the mock behind the real loader."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

import l0metrics as l0
from l0metrics.mock import MockGpu
from tests.bridge.conftest import output_of
from tests.conftest import require

HERE = Path(__file__).parent
PTI_LIBRARIES = Path(sys.prefix, "pti", "lib")
STEADY_BUSY_PERCENT = 92


def streamed_groups(model):
    with l0.open(MockGpu(model)) as runtime:
        return {group.name for group in runtime.device().metric_groups}


def lines_of(kind, output):
    return [line.removeprefix(f"{kind} ") for line in output.splitlines() if line.startswith(f"{kind} ")]


def assert_steady(shares):
    assert len(shares) >= 40  # At least 50 ms, at a period of at most 1 ms.
    assert shares == pytest.approx([STEADY_BUSY_PERCENT] * len(shares), abs=0.1)


@pytest.fixture(scope="module")
def busy(bridge, tmp_path_factory):
    program = tmp_path_factory.mktemp("bridge") / "busy"
    flags = output_of(bridge("--flags")).split()
    subprocess.run(["cc", "-Wall", "-Werror", HERE / "busy.c", *flags, "-o", program], check=True)
    return program


@pytest.mark.parametrize(("model", "name", "metric"), [("bmg", "B580", "GPU_BUSY"), ("dg2", "A770", "GpuBusy")])
def test_a_c_program_streams_the_steady_workload(bridge, busy, model, name, metric):
    output = output_of(bridge("--gpu", model, busy, metric))
    assert name in lines_of("device", output)[0]
    assert set(lines_of("group", output)) == streamed_groups(model)
    assert_steady([float(share) for share in lines_of("busy", output)])


def test_intels_pti_library_streams_the_steady_workload(bridge):
    require((PTI_LIBRARIES / "libpti_view.so").exists(), "Intel's PTI library is not set up: run `make pti`")
    environment = {"LD_LIBRARY_PATH": str(PTI_LIBRARIES), "ZET_ENABLE_METRICS": "1"}
    groups, shares = json.loads(output_of(bridge(sys.executable, HERE / "pti_client.py", env=environment)))
    assert set(groups) == streamed_groups("bmg")
    assert_steady(shares)


def test_a_call_after_python_has_ended_is_not_passed_on(bridge):
    code = """if True:
        import ctypes
        loader, count, driver = ctypes.CDLL("libze_loader.so.1"), ctypes.c_uint32(1), ctypes.c_void_p()
        context, desc = ctypes.c_void_p(), (ctypes.c_uint32 * 6)(13)
        assert loader.zeInit(0) == loader.zeDriverGet(ctypes.byref(count), ctypes.byref(driver)) == 0
        assert loader.zeContextCreate(driver, desc, ctypes.byref(context)) == 0
        assert ctypes.CDLL(None).__cxa_atexit(loader.zeContextDestroy, context, None) == 0
    """
    assert bridge(sys.executable, "-c", code).returncode == 0


def test_the_programs_arguments_and_exit_status_pass_through(bridge):
    done = bridge("sh", "-c", 'echo "$0"; exit 7', "--gpu")
    assert (done.stdout, done.returncode) == ("--gpu\n", 7)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--gpu", "h100", "true"], "h100"),
        (["--generation", "Z9", "true"], "Z9"),
        (["no-such-program"], "no-such-program"),
        ([], "name a program"),
    ],
)
def test_a_wrong_command_is_refused_with_its_cause(bridge, arguments, cause):
    done = bridge(*arguments)
    assert done.returncode == 2
    assert cause in done.stderr.splitlines()[-1]


@pytest.mark.parametrize(("generation", "offered"), [("A", True), ("C", False)])
def test_the_generation_decides_which_functions_can_be_looked_up(bridge, generation, offered):
    code = """if True:
        import ctypes
        loader, count, driver = ctypes.CDLL("libze_loader.so.1"), ctypes.c_uint32(1), ctypes.c_void_p()
        assert loader.zeInit(0) == loader.zeDriverGet(ctypes.byref(count), ctypes.byref(driver)) == 0
        name, address = b"zetIntelMetricCalculateOperationCreateExp", ctypes.c_void_p()
        print(loader.zeDriverGetExtensionFunctionAddress(driver, name, ctypes.byref(address)) == 0)
    """
    assert output_of(bridge("--generation", generation, sys.executable, "-c", code)) == f"{offered}\n"
