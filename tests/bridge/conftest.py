"""The bridge, alone and beside Intel's driver."""

import os
import subprocess
import sys

import pytest

from tests.conftest import PYTHON_INTEL, REPO, intel_environment, require_intel, require_tool


@pytest.fixture(scope="session")
def bridge(tmp_path_factory):
    """Run native/bridge/run with these arguments. Gives the CompletedProcess."""
    require_intel()
    require_tool("cc")
    environment = {**intel_environment(tmp_path_factory.mktemp("fakexe"), mdapi=False), "PYTHON": sys.executable}

    def run(*arguments, env=None):
        command = [REPO / "native/bridge/run", *arguments]
        return subprocess.run(command, env={**environment, **(env or {})}, timeout=60, capture_output=True, text=True)

    return run


def output_of(process):
    assert process.returncode == 0, process.stderr
    return process.stdout


@pytest.fixture(scope="session")
def both_driver_libraries(bridge):
    """Intel's driver and the bridge, as ZE_ENABLE_ALT_DRIVERS lists them."""
    code = "import os; print(os.environ['ZE_ENABLE_ALT_DRIVERS'])"
    default = subprocess.check_output([PYTHON_INTEL, "-c", code], env={**os.environ, "ZE_ENABLE_ALT_DRIVERS": ""})
    return f"{os.fsdecode(default).strip()},{output_of(bridge('--driver')).strip()}"


@pytest.fixture
def two_drivers(intel, both_driver_libraries):
    """Like `intel`, with a mock `gpu` behind a second driver.

    The loader wraps the mock's handles, and with `wrap_intel` those of Intel's driver too.
    """

    def run(code_or_argv, *, gpu="pvc", generation="open", wrap_intel=False, env=None, **options):
        environment = {
            "ZE_ENABLE_ALT_DRIVERS": both_driver_libraries,
            "L0METRICS_BRIDGE_GPU": gpu,
            "L0METRICS_BRIDGE_GENERATION": generation,
        }
        if wrap_intel:
            environment |= {"ZE_ENABLE_LOADER_INTERCEPT": "1", "ZE_ENABLE_LOADER_DRIVER_DDI_PATH": "0"}
        return intel(code_or_argv, env={**environment, **(env or {})}, **options)

    return run
