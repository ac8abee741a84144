import json
from pathlib import Path

from l0metrics.cli import output
from l0metrics.cli.screen import Overview
from tests.analysis.test_verdict import WAITING, record


def test_regions_and_their_verdicts_fit_one_screen(capsys):
    kinds = [{"busy_percent": 10}, {**WAITING, "read_bytes": 4e11}, WAITING]
    recording = record("bmg", {f"step {n}": kinds[n % 3] for n in range(9)}, "ComputeBasic")
    Overview(recording).show(output.console(), 5)
    screen = capsys.readouterr().out
    assert len(screen.splitlines()) <= 24
    assert max(map(len, screen.splitlines())) <= 80
    verdicts = [line.rpartition("  ")[2] for line in screen.splitlines() if line.startswith("step")]
    assert verdicts[:3] == ["idle or host-bound", "memory-bound", "latency-bound"]


def test_stat_ends_with_the_verdict(cli):
    assert "Verdict: memory-bound." in "".join(cli("stat", "--", "sleep", "0.05").stderr.splitlines()[-3:])


def test_an_import_has_gpu_time_a_roofline_and_verdicts(cli, reference):
    files = sorted((reference / "unitrace").glob("gemm_*"))
    screen = cli("report", *files).stdout
    assert all(words in screen for words in ("of GPU time", "228 TFLOP/s", "Verdict: compute-bound"))
    assert not any(words in screen for words in ("wall", "none lost"))
    document = json.loads(cli("report", "--json", *files).stdout)
    assert (document["verdicts"][1]["verdict"], document["roofline"][1]["roof"]) == ("compute-bound", "xmx_fp16")


def test_imported_stalls_show_no_times(cli):
    Path("stalls.csv").write_text('Kernel, IP[Address], Active[Events], SyncStall[Events]\n"a", 1e8, 5, 20\n')
    screen = cli("report", "stalls.csv").stdout
    assert "Verdict: latency-bound" in screen
    assert not any(words in screen for words in ("duration_ns", "GPU time", "wall"))
