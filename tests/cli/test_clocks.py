"""`l0metrics clocks`, and what a process leaves behind."""

import json
import signal

import pytest

HOLD = """
import os, l0metrics
held = l0metrics.open("level-zero").device().clocks("min-engine")
if {number}:
    os.kill(os.getpid(), {number})
"""


def ranges(printed):
    return [(row["device"], row["low"], row["high"], row["pinned"]) for row in json.loads(printed)["rows"]]


@pytest.fixture
def real_clocks(intel):
    def run(*arguments, faults="paranoid"):
        command = ["-m", "l0metrics", "clocks", *arguments, "--json", "--backend", "level-zero"]
        return intel(command, env={"FAKEXE_FAULT": faults})

    return run


def test_a_mode_lasts_until_default(cli):
    backend = ("--backend", "mock:dg2,dg2,dg2")
    shown = cli("clocks", "PEAK", "--device", "1", *backend).output
    assert "clocks default" in shown
    assert "simulated" in shown
    free = [(device, 300, 2400, False) for device in "012"]
    assert ranges(cli("clocks", "--json", *backend).output) == [free[0], ("1", 2400, 2400, True), free[2]]
    assert ranges(cli("clocks", "default", "--json", *backend).output) == free


def test_each_tile_has_its_rows(cli):
    rows = json.loads(cli("clocks", "--json", "--backend", "mock:pvc").output)["rows"]
    assert [(row["device"], row["clock"], row["settable"]) for row in rows] == [
        (tile, kind, kind == "engine") for tile in ("0.0", "0.1") for kind in ("engine", "memory")
    ]


def test_a_mode_that_cannot_be_set_is_refused_by_name(cli, real_clocks):
    refused = cli("clocks", "min-memory")
    assert (refused.exit_code, "min-memory" in refused.output) == (2, True)
    denied = real_clocks("peak", faults="clocks_denied")
    assert (denied.returncode, "sudo l0metrics clocks" in denied.stderr) == (2, True)


@pytest.mark.parametrize("number", [0, int(signal.SIGTERM)], ids=["exit", "SIGTERM"])
def test_the_previous_range_comes_back_when_the_process_ends(intel, real_clocks, number):
    real_clocks("peak")
    assert intel(HOLD.format(number=number)).returncode == -number
    assert ranges(real_clocks().stdout) == [("0", 2850, 2850, True)]


def test_default_resets_what_a_killed_process_left(intel, real_clocks):
    assert intel(HOLD.format(number=int(signal.SIGKILL))).returncode == -signal.SIGKILL
    assert ranges(real_clocks().stdout) == [("0", 400, 400, True)]
    real_clocks("default")
    assert ranges(real_clocks().stdout) == [("0", 400, 2850, False)]
