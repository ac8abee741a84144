"""Passes: planning the fewest, running them, and merging them."""

import itertools
import json
import random

import pytest

import l0metrics as l0
from l0metrics.capture.cover import fewest_passes
from l0metrics.mock import MockGpu
from tests.registry.families import platforms

MS = 10**6
ON_PVC = ["flop.fp32", "memory.read_bytes", "slm.read_bytes", "pcie.read_bytes"]


def brute_force(served, domains):
    """The fewest passes, from every choice of groups, in rising size."""
    distinct = {(names, domains[group]) for group, names in served.items() if names}
    everything = frozenset().union(*served.values())
    for passes in itertools.count(1):
        choices = [
            [frozenset().union(*chosen) for chosen in itertools.combinations(own, min(passes, len(own)))]
            for domain in set(domains.values())
            for own in [[names for names, its_domain in distinct if its_domain == domain]]
        ]
        if any(frozenset().union(*parts) == everything for parts in itertools.product(*map(set, choices))):
            return passes
    raise AssertionError("No plan covers the request.")


def assert_minimal(served, domains):
    passes = fewest_passes(served, domains)
    assert len(passes) == brute_force(served, domains)
    assert frozenset().union(*(served[group] for groups in passes for group in groups)) == frozenset().union(
        *served.values()
    )
    assert all(len({domains[group] for group in groups}) == len(groups) for groups in passes)


def test_plans_over_every_real_catalog_are_minimal(reference):
    choice = random.Random(1)
    for _, groups in platforms(reference).values():
        mentions = [name for names in groups.values() for name in names]  # Common metrics are asked for more often.
        for _ in range(12):
            request = frozenset(choice.sample(mentions, choice.randint(1, 9)))
            served = {group: request.intersection(names) for group, names in groups.items()}
            assert_minimal(served, dict.fromkeys(groups, 0))


def test_plans_are_minimal_where_greed_fails_and_across_domains():
    choice = random.Random(2)
    for _ in range(200):
        served = {group: frozenset(choice.sample("abcdefghijkl", choice.randint(2, 5))) for group in range(9)}
        assert_minimal(
            {group: frozenset(names) for group, names in served.items()}, {g: choice.randrange(2) for g in served}
        )


def test_passes_merge_by_region(capsys, monkeypatch):
    gpu, calls = MockGpu("pvc"), []
    monkeypatch.setattr(l0.metrics, "_by_name", dict(l0.metrics._by_name))
    l0.metrics.register("my.intensity", "flop.fp32 / memory.read_bytes")

    def step():
        calls.append(gpu.active_groups)
        with l0.region("kernel"):
            gpu.run(200 * MS, flop={"fp32": 1e12}, read_bytes=1e10, slm_bytes=8e9, pcie_read_bytes=1e9)

    recording = l0.measure(step, [*ON_PVC, "my.intensity"], backend=gpu)
    assert sorted(calls) == [[], [], ["GpuOffload"], ["L1ProfileReads"], ["VectorEngine138"]]
    assert "3 passes" in capsys.readouterr().err
    summary = recording.summary()
    assert summary["region"].tolist() == ["(all)", "(call)", "kernel"]
    assert [summary[name][2] for name in summary.columns[6:]] == pytest.approx([1e12, 1e10, 4e9, 1e9, 100], rel=0.01)
    assert (summary["calls"][2], summary["duration_ns"][2], recording.warnings) == (1, 200 * MS, [])
    assert set(recording.table("GpuTime")["run"].tolist()) == {0, 1, 2}
    assert gpu.open_handles == []


def test_repeats_give_their_mean_and_spread(l0_mock):
    durations = iter([300, 300, 100, 200, 300])
    recording = l0.measure(lambda: l0_mock.run(next(durations) * MS, read_bytes=1e9), repeat=3, backend=l0_mock)
    summary = recording.summary()
    assert (summary["duration_ns"][1], summary["spread"][1]) == pytest.approx((200 * MS, 50))
    assert summary["memory.read_bytes"][1] == pytest.approx(1e9, rel=0.01)
    assert recording.summary(by="repeat")[1::2]["duration_ns"].tolist() == [100 * MS, 200 * MS, 300 * MS]


def test_passes_of_different_length_warn():
    gpu, durations = MockGpu("pvc"), iter([100, 100, 100, 150])
    with pytest.warns(UserWarning, match=r"passes differ in duration \(\(call\) by 33%"):
        l0.measure(lambda: gpu.run(next(durations) * MS), "roofline", backend=gpu)


def test_a_short_function_is_repeated_until_it_can_be_measured(l0_mock):
    summary = l0.measure(lambda: l0_mock.run(250_000, read_bytes=6.4e6), backend=l0_mock).summary()
    assert (summary["calls"][1], summary["blur"][1] < 0.02) == (400, True)
    assert summary["memory.read_bytes"][1] / 400 == pytest.approx(6.4e6, rel=0.01)


def test_clocks_are_pinned_meanwhile(l0_mock):
    pinned, free = (
        l0.measure(lambda: l0_mock.run(50 * MS), clocks=mode, backend=l0_mock) for mode in ("min-engine", None)
    )
    assert pinned.summary()["clock.core"][1] < free.summary()["clock.core"][1] / 2


def test_what_no_plan_covers_is_named_before_anything_runs():
    with pytest.raises(l0.UnsupportedError, match=r"lacks l3\.hit_rate"):
        l0.measure(pytest.fail, ["flop.fp32", "l3.hit_rate"], backend=MockGpu("pvc"))


@pytest.mark.mdapi
def test_three_groups_on_intels_driver(intel):
    code = """
        import json, time, l0metrics as l0
        names = ["XVE_STALL_SBID", "flop.fp32", "COPY_ENGINE_READ_REQUEST", "SbidStall"]
        summary = l0.measure(lambda: time.sleep(0.1), names).summary()
        print(json.dumps([summary[name][1] for name in names]))
    """
    done = intel(code, mdapi=True)
    assert "3 passes" in done.stderr
    assert all(value >= 0 for value in json.loads(done.stdout))
