import pytest

from tests.analysis.test_diff import record


@pytest.mark.parametrize(
    ("limit", "status", "finding"),
    [
        ("xve.active<50", 0, "Passed: xve.active<50"),
        ("xve.active<70", 1, "Broken: xve.active<70 in step: xve.active is "),
        ("xve.activ<70", 2, "Did you mean xve.active"),
        ("xve.active", 2, "is not a limit"),
    ],
)
def test_report(cli, limit, status, finding):
    record({"step": [500]}, output="run.l0m", active_percent=60).close()
    result = cli("report", "run.l0m", "--fail-on", limit)
    assert result.exit_code == status
    assert finding in result.stderr


def test_simulated_numbers_pass_no_gate_unasked(cli, monkeypatch):
    record({"step": [500]}, output="run.l0m").close()
    monkeypatch.delenv("L0METRICS_BACKEND")
    result = cli("report", "run.l0m", "--fail-on", "xve.active<1")
    assert result.exit_code == 2
    assert "numbers are simulated" in result.stderr
