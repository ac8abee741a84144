"""A row per region."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from l0metrics import text
from l0metrics.checks import SHORTEST_PERIOD_NS
from l0metrics.decode.aggregate import across_repeats, across_tiles, divide, mean
from l0metrics.errors import UsageError
from l0metrics.metric import Aggregation, Metric, aggregation_of
from l0metrics.recording import columns
from l0metrics.recording.format import WHOLE_CARD
from l0metrics.recording.reader import Run, simulated
from l0metrics.recording.regions import ALWAYS, NEVER, WHOLE_RUN, Intervals, as_windows, in_tree_order
from l0metrics.recording.streams import Stream
from l0metrics.recording.totals import Totals, totals_of
from l0metrics.registry.expression import Expression, evaluate, names_in
from l0metrics.table import Column, Table, concatenate

KEYS = ("region", "host", "rank", "device", "tile")
MOST_BLUR = 0.2
_SENSOR_BLUR = "(sensor blur)"
_SAMPLES_PER_CALL = 20  # A call that lasts this many periods has a blur of 0.05 or so.


@dataclass
class _Part:
    """What one stream says about each region."""

    stream: Stream
    place: tuple[object, ...]
    """The tile. Parts of one place are passes or repeats of the same work."""
    formulas: dict[str, Expression]
    totals: Totals


class _Wanted:
    """The summary's metrics, as expressions over those that single streams give."""

    def __init__(self, streams: Sequence[Stream], names: Iterable[str]) -> None:
        known, composites = columns.direct(streams), columns.composites(streams)
        self.expressions = {name: composites.get(name, name) for name in names}
        self.direct = {name: known[name] for name in columns.inputs(self.expressions.values())}


def summarise(runs: Sequence[Run], names: columns.Names, by: str | Iterable[str]) -> Table:
    keys = [text.find_name("key", key, KEYS, " to group by") for key in ([by] if isinstance(by, str) else by)]
    keys = [key for key in KEYS[1:] if key in keys]
    streams = [stream for run in runs for stream in run.streams]
    metrics, folded = _choose(runs, streams, names)
    wanted = _Wanted(streams, metrics)
    paths = [WHOLE_RUN, *in_tree_order(path for run in runs for path in run.regions())]
    groups: dict[tuple[object, ...], dict[Stream, list[Run]]] = defaultdict(lambda: defaultdict(list))
    for run in runs:
        for stream in run.streams:
            if "tile" in keys and stream.info.tile == WHOLE_CARD:
                continue
            key = {"host": run.info.host, "rank": run.info.rank or 0}
            key |= {"device": stream.device.index, "tile": stream.info.tile}
            groups[tuple(key[name] for name in keys)][stream].append(run)

    tables = []
    for key_values, watched in sorted(groups.items()):
        labels = {name: np.full(len(paths), value) for name, value in zip(keys, key_values, strict=True)}
        rows = {"region": np.array(paths, object), **labels, **_rows(watched, paths, wanted)}
        tables.append(Table(rows)[rows["calls"] > 0])
    joined = concatenate(tables)
    units = {"duration_ns": "ns", **{name: metric.unit for name, metric in metrics.items()}}
    table = Table({name: joined[name] for name in joined if name != _SENSOR_BLUR}, units, simulated=simulated(runs))
    main = columns.main_streams(streams)
    sensed = [name for name in metrics if name not in folded and not any(columns.formulas(s, [name]) for s in main)]
    return table._printed_with(_remarks(joined, main[0].info.kind == "counters", bool(sensed)), folded)


def _choose(
    runs: Sequence[Run], streams: Sequence[Stream], names: columns.Names
) -> tuple[dict[str, Metric], list[str]]:
    """The summary's metrics, and those of them that are too many to print."""
    if names is not None:
        metrics = columns.select(streams, names)
        for metric in metrics.values():
            if aggregation_of(metric) is Aggregation.NONE:
                raise UsageError(f"{metric.name} describes a single report, so it has no summary. See table().")
        return metrics, []
    known = columns.available(streams)
    headline = {name: known[name] for run in runs for name in run.info.headline if name in known}
    headline = {name: metric for name, metric in headline.items() if aggregation_of(metric) is not Aggregation.NONE}
    # A derived metric may be unknown in this process. Its inputs are then all that we can show.
    if all(run.info.only_headline and known.keys() >= set(run.info.headline) for run in runs):
        return headline, []
    rest = {name: metric for stream in streams for name, metric in stream.summable.items() if name not in headline}
    return headline | rest, list(rest) if headline else []


def _rows(watched: Mapping[Stream, list[Run]], paths: list[str], wanted: _Wanted) -> dict[str, Column]:
    parts = [_measure(stream, runs, paths, wanted.direct) for stream, runs in watched.items()]
    calls, duration_ns = _calls_and_durations(list(dict.fromkeys(r for runs in watched.values() for r in runs)), paths)
    # Reports, stall samples and sensor readings are different things to count.
    main = columns.main_streams(list(watched))
    counted = [part.totals for part in parts if part.stream in main]
    values = {name: _combine(metric, parts, len(paths)) for name, metric in wanted.direct.items()}
    return {
        "calls": calls,
        "duration_ns": duration_ns,
        "samples": np.rint(np.sum([totals.samples for totals in counted], axis=0)).astype(np.int64),
        "lost": np.rint(np.sum([part.totals.lost for part in parts], axis=0)).astype(np.int64),
        "blur": _blur(counted),
        _SENSOR_BLUR: _blur([part.totals for part in parts if part.stream.info.kind == "sensors"] or counted),
        **{name: evaluate(expression, values.__getitem__) for name, expression in wanted.expressions.items()},
    }


def _blur(totals: Sequence[Totals]) -> Column:
    return divide(*np.sum([(part.blurred_ns, part.covered_ns) for part in totals], axis=0))


def _measure(stream: Stream, runs: list[Run], paths: list[str], metrics: Iterable[str]) -> _Part:
    regions = [run.regions() for run in runs]

    def time_of(path: str) -> Intervals:
        times = [found[path].time for found in regions if path in found]
        return times[0] if len(times) == 1 else Intervals.joined(times).union() if times else NEVER

    formulas = columns.formulas(stream, metrics)
    windows = as_windows([ALWAYS, *map(time_of, paths[1:])])
    place = runs[0].info.host, stream.device.index, stream.info.tile
    return _Part(stream, place, formulas, totals_of(stream, windows, columns.inputs(formulas.values())))


def _calls_and_durations(runs: list[Run], paths: list[str]) -> tuple[Column, Column]:
    """Ranks run side by side, so their calls add up. Passes and repeats do the same work again, so theirs do not."""
    by_process: dict[tuple[object, ...], list[Column]] = defaultdict(list)
    for run in runs:
        found = run.regions()
        figures = [
            (len(r.calls.starts), r.time.duration_ns) if (r := found.get(p)) else (np.nan,) * 2 for p in paths[1:]
        ]
        by_process[run.info.host, run.info.rank].append(np.array([(1, run.end_ns - run.start_ns), *figures]).T)
    means = [mean(repeats, [np.ones(1)[:, None]] * len(repeats)) for repeats in by_process.values()]
    calls = np.nansum([figures[0] for figures in means], axis=0)
    durations = mean([figures[1] for figures in means], [np.ones(1)] * len(means))
    return np.rint(calls).astype(np.int64), np.rint(np.nan_to_num(durations)).astype(np.int64)


def _combine(metric: Metric, parts: list[_Part], length: int) -> Column:
    """Hardware metrics are combined first, so that a ratio comes from summed counts across tiles too."""
    by_formula: dict[Expression, list[_Part]] = defaultdict(list)
    for part in parts:
        if metric.name in part.formulas:
            by_formula[part.formulas[metric.name]].append(part)
    if not by_formula:
        return np.full(length, np.nan)
    values, covered, places = [], [], set()
    for expression, sharing in by_formula.items():
        # Two passes may spell one metric differently. A tile must count once all the same.
        if sharing := [part for part in sharing if part.place not in places]:
            places |= {part.place for part in sharing}
            hardware = {name: _hardware(name, sharing) for name in names_in(expression)}
            values.append(evaluate(expression, hardware.__getitem__))
            covered.append(np.sum([part.totals.covered_ns for part in sharing], axis=0))
    return across_tiles(aggregation_of(metric), values, covered)


def _hardware(name: str, parts: list[_Part]) -> Column:
    aggregation = aggregation_of(parts[0].stream.metrics[name])
    by_place: dict[tuple[object, ...], list[Totals]] = defaultdict(list)
    for part in parts:
        by_place[part.place].append(part.totals)
    values, covered = [], []
    for repeats in by_place.values():
        times = [totals.covered_ns for totals in repeats]
        values.append(across_repeats(aggregation, [totals.values[name] for totals in repeats], times))
        covered.append(np.mean(times, axis=0))
    return across_tiles(aggregation, values, covered)


def _remarks(table: Table, has_period: bool, shows_sensors: bool) -> list[str]:
    remarks = []
    figures = (table[name] for name in ("calls", "duration_ns", "lost", "blur", _SENSOR_BLUR))
    for calls, duration_ns, lost, blur, sensor_blur in zip(*figures, strict=True):
        notes = ["the hardware buffer overflowed, and samples were lost"] if lost else []
        if blur > MOST_BLUR:
            period_ns = 10 ** int(np.log10(max(duration_ns / calls / _SAMPLES_PER_CALL, 1)))
            can_sharpen = has_period and period_ns >= SHORTEST_PERIOD_NS
            cure = f"sample every {text.duration(period_ns)} (period_ns={period_ns:_})" if can_sharpen else ""
            notes.append(f"blurred by its neighbours: {cure or 'mark a longer stretch'}")
        elif shows_sensors and sensor_blur > MOST_BLUR:
            notes.append("too short for the sensors: its power and energy are shared with its neighbours")
        remarks.append("; ".join(notes))
    return remarks
