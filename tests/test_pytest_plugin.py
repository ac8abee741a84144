"""The fixture, as a user's test suite meets it."""

import subprocess
import sys

USERS_TESTS = """
import gc
import pytest
import l0metrics as l0

KEPT = []

@pytest.mark.parametrize("l0_mock", ["pvc"], indirect=True)
def test_tidy(l0_mock):
    with l0.open(l0_mock) as runtime:
        assert len(runtime.device(0).tiles) == 2

def test_open(l0_mock):
    device = l0.open(l0_mock).device(0)
    group = device.metric_group("ComputeBasic")
    KEPT.extend([device.activate(group), group.streamer()])

def test_dropped(l0_mock):
    l0.open(l0_mock)
    gc.collect()
"""


def python(*arguments, cwd):
    return subprocess.run([sys.executable, *arguments], cwd=cwd, capture_output=True, text=True).stdout


def test_only_the_tests_that_leak_fail(tmp_path):
    (tmp_path / "test_user.py").write_text(USERS_TESTS)
    output = python("-m", "pytest", "-q", cwd=tmp_path)
    assert "3 passed" in output
    assert "2 errors" in output
    assert "left open: context, streamer; left active: ComputeBasic" in output
    assert "dropped without close()" in output
    assert "test_tidy" not in output


def test_loading_the_plugin_imports_nothing_heavy(tmp_path):
    code = "import sys, l0metrics.pytest_plugin; print({'numpy', 'cffi', 'l0metrics.mock'} & set(sys.modules))"
    assert python("-c", code, cwd=tmp_path).strip() == "set()"
