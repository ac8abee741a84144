"""The one screen that `stat` and `report` show for a recording."""

from __future__ import annotations

import shlex
import textwrap
from collections import defaultdict
from collections.abc import Mapping
from copy import copy
from dataclasses import asdict, replace
from typing import Any

import numpy as np
from rich.columns import Columns
from rich.console import Console
from rich.progress_bar import ProgressBar
from rich.table import Column
from rich.table import Table as Layout
from rich.text import Text

from l0metrics import text
from l0metrics.analysis.roofline import roofline
from l0metrics.analysis.verdict import MIXED, verdict
from l0metrics.cli import output
from l0metrics.formats.documents import document, rows_of
from l0metrics.recording import columns
from l0metrics.recording.activity import ACTIVE, while_active
from l0metrics.recording.reader import Run
from l0metrics.recording.recording import Recording
from l0metrics.recording.regions import Intervals, Region
from l0metrics.recording.summary import PLACE_KEYS, summarise
from l0metrics.registry.builtin import FLOP_METRICS, PRESETS, STALL_REASONS
from l0metrics.table import Table

_LABELS = {
    "gpu.busy": "GPU busy",
    "xve.active": "Engines active",
    "xve.stall": "Engines stalled",
    "xve.idle": "Engines idle",
    "xve.occupancy": "Occupancy",
    "xmx.active": "XMX active",
    "memory.read_bandwidth": "Memory read",
    "memory.write_bandwidth": "Memory written",
    "l3.hit_rate": "L3 hit rate",
    "clock.core": "Core clock",
    "power": "Power",
    "energy": "Energy",
    "throttled": "Throttled",
}
_IMPLIED = ("memory.read_bytes", "memory.write_bytes", "memory.bandwidth")  # By the two rates.
_REGION_FIGURES = ("gpu.busy", "xve.active", "xve.stall", "memory.bandwidth")
_SPARE = ("xve.stall", "gpu.busy", "calls", "xve.active", "memory.bandwidth")
_MOST_FIGURES = 10
_ONE_COLUMN = 6  # More figures than this go side by side.
_BAR_WIDTH = 12
_SCREEN_LINES = 24


class Overview:
    """What matters about a recording: its regions, and the main figures over the time in which the GPU had work."""

    def __init__(
        self,
        recording: Recording,
        metrics: list[str] | None = None,
        by: tuple[str, ...] = (),
        peaks: Mapping[str, float] | None = None,
    ) -> None:
        self._recording = recording
        with recording._read() as runs:
            if not by and len({(run.info.host, run.info.rank) for run in runs if run.info.rank is not None}) > 1:
                by = PLACE_KEYS
            self.summary = recording.summary(metrics, by=("region", *by))
            self._runs = runs
            streams = [stream for run in runs for stream in run.streams]
            known = columns.available(streams)
        self._streams = [stream for stream in streams if stream.info.kind != "sensors"] or streams
        self._named = named = metrics is not None or all(run.info.only_headline for run in runs)
        own = [name for name in self.summary if name in known]
        asked = [name for run in runs for name in run.info.headline if name in known]
        usual = [name for name in (*PRESETS["overview"], *STALL_REASONS) if name in known]
        telling = set(usual) - set(PRESETS["telemetry"])
        self._figures = own if named else asked or (usual if telling else own[:_MOST_FIGURES])
        self._by = by
        self._only_stalls = all(stream.info.kind == "stalls" for stream in self._streams)
        self._imported = all(run.info.writer == "unitrace" for run in runs)
        self._timeless = self._imported and self._only_stalls
        active_time = recording._viewed(while_active)
        self._whole, *active = rows_of(active_time.summary(self._figures))
        self._active = next((row for row in active if row["region"] == ACTIVE), None)
        self._units = {name: known[name].unit for name in self._figures}
        self._verdicts = verdict(recording, peaks)
        diluted = self._active and not self._imported  # An import holds nothing but kernels.
        by_parts = self._verdicts["evidence"][0].startswith(MIXED)
        self._verdict = rows_of(verdict(active_time, peaks) if diluted and not by_parts else self._verdicts[:1])[-1]
        self._roofline = roofline(recording, peaks) if known.keys() & set(FLOP_METRICS) else None

    def document(self, **more: object) -> dict[str, Any]:
        if self._roofline is not None:
            more["roofline"] = rows_of(self._roofline)
        return document(
            self.summary,
            devices=[asdict(device) for device in self._recording.devices],
            groups=list(dict.fromkeys(stream.info.group for stream in self._streams)),
            period_ns=max((stream.info.period_ns for stream in self._streams), default=0),
            command=self._runs[0].info.command,
            complete=self._recording.complete,
            active=self._active,
            verdicts=rows_of(self._verdicts) + [self._verdict] * (self._verdict["region"] == ACTIVE),
            warnings=self._recording.warnings,
            **more,
        )

    def show(self, screen: Console, most_regions: int | None = None) -> None:
        """Everything or, with `most_regions`, as many of the longest regions as fit one screen."""
        while most_regions is not None and most_regions > 1:
            with screen.capture() as trial:
                self._show(screen, most_regions)
            if len(trial.get().splitlines()) <= _SCREEN_LINES:
                break
            most_regions -= 1
        self._show(screen, most_regions)

    def _show(self, screen: Console, most_regions: int | None) -> None:
        for warning in self._recording.warnings:
            screen.print(text.printable(warning), style="yellow")
        self._show_heading(screen)
        if most_regions is None or len(self.summary) == 1:
            screen.print()
        self._show_figures(screen)
        if len(self.summary) > 1:
            screen.print()
            self._show_regions(screen, most_regions)
        if self._roofline is not None and most_regions is None:
            self._show_roofline(screen, self._roofline)
        screen.print()
        lost = self._whole["lost"]
        losses = f"{lost:,} {'reads overflowed' if self._only_stalls else 'reports lost'}" if lost else "none lost"
        scope = "" if self._imported else f", {losses}. The counters cover every process on the GPU"
        screen.print(f"{self._whole['samples']:,} samples{scope}.")
        if self.summary.simulated:
            screen.print(f"({text.SIMULATED})", style="yellow")
        if most_regions is None:
            self._show_evidence(screen)
        screen.print(
            Text.assemble(
                (f"Verdict: {self._verdict['verdict']}. ", "bold"), "{evidence} {advice}".format_map(self._verdict)
            )
        )

    def _show_heading(self, screen: Console) -> None:
        devices = self._recording.devices
        names = ", ".join(dict.fromkeys(device.name for device in devices))
        groups = " + ".join(dict.fromkeys(stream.info.group for stream in self._streams))
        period_ns = max((stream.info.period_ns for stream in self._streams), default=0)
        count = f"{len(devices)} x " if len(devices) > 1 and "," not in names else ""
        every = f" every {text.duration(period_ns)}" if period_ns else ""
        screen.print(text.printable(f"{count}{names}: {groups}{every}"), style="bold")
        if self._timeless:
            return
        wall_ns = self._whole["duration_ns"]
        times = f"{text.duration(wall_ns)} {'of GPU time' if self._imported else 'wall'}"
        if self._active and not self._imported:
            times += f", GPU active for {text.duration(self._active['duration_ns'])}"
            times += f" ({self._active['duration_ns'] / max(wall_ns, 1):.0%})"
        command = text.printable(shlex.join(self._runs[0].info.command))
        room = max(screen.width - len(times) - 2, 20)
        screen.print(
            f"{command if len(command) <= room else command[: room - 3] + '...'}: {times}" if command else times
        )

    def _show_figures(self, screen: Console) -> None:
        values, units = dict(self._active or self._whole), dict(self._units)
        figures = [name for name in self._figures if self._named or name not in _IMPLIED]
        figures = [name for name in figures if self._named or name != "throttled" or values[name]]
        if reasons := [name for name in figures if name in STALL_REASONS]:
            total = sum(values[name] or 0 for name in reasons)
            values |= {name: 100 * values[name] / total if total else None for name in reasons}
            units |= dict.fromkeys(reasons, "percent")
            reasons.sort(key=lambda name: -(values[name] or 0))
            figures = [name for name in figures if name not in reasons] + reasons

        def block(names: list[str]) -> Layout:
            layout = Layout(
                Column(), Column(justify="right"), Column(), box=None, show_header=False, padding=(0, 0, 0, 2)
            )
            for name in names:
                share = values[name] if units[name] == "percent" else None
                bar = ProgressBar(completed=share, width=_BAR_WIDTH, finished_style="bar.complete") if share else ""
                label = name if self._named else _LABELS.get(name, name)
                layout.add_row(text.printable(label), text.quantity(values[name], units[name]), bar)
            return layout

        scope = "While the GPU was active" if self._active else "Over the whole run"
        screen.print("Stall samples by reason" if self._only_stalls else scope, style="bold")
        half = max(-(-len(figures) // 2), _ONE_COLUMN if not reasons else 0)
        screen.print(Columns([block(part) for part in (figures[:half], figures[half:]) if part], padding=0))

    def _show_regions(self, screen: Console, most: int | None) -> None:
        figures = [name for name in _REGION_FIGURES if name in self._figures]
        if self._only_stalls:
            figures = ["samples"]
        elif not figures or self._named:
            figures = self._figures
        table: Table = self.summary
        if any(name not in table for name in figures):
            table = self._recording.summary(figures, by=("region", *self._by))
        times = () if self._timeless else ("calls", "duration_ns", "spread")
        table = table._only(["region", *self._by, *times, *figures, "outlier"])
        if "outlier" in table and not any(table["outlier"]):
            table = table._only(table.columns[:-1])
        if most is not None and not self._by:
            cells = {name: table[name] for name in table} | {"verdict": self._verdicts["verdict"]}
            table = Table(cells, table.units, simulated=table.simulated)._printed_with(table._remarks)
        table = _with_short_names(table if self._by else table[1:], screen)
        # A table that is too wide is turned on its side, which takes more lines than one screen has.
        spare = [] if most is None or self._named else [name for name in _SPARE if name in table]
        while spare and _width(table) > screen.width:
            dropped = spare.pop(0)
            table = table._only(name for name in table if name != dropped)
        if most is not None and len(table) > most:
            longest = (-table["duration_ns"]).argsort(kind="stable")[:most]
            output.print_table(screen, table[sorted(longest)], label_simulated=False)
            screen.print(f"... and {len(table) - most:,} shorter. Add -o FILE, then see `l0metrics report FILE`.")
        else:
            output.print_table(screen, table, label_simulated=False)

    def _show_roofline(self, screen: Console, table: Table) -> None:
        screen.print("\nRoofline", style="bold")
        output.print_table(screen, _with_short_names(table, screen), label_simulated=False)

    def _show_evidence(self, screen: Console) -> None:
        """The regions under their verdicts, so that each advice stands once."""
        kinds = defaultdict(list)
        for row in rows_of(_with_short_names(self._verdicts[1:]._only(self._verdicts), screen)):
            kinds[row["verdict"], row["advice"]].append(f"{text.printable(row['region'])}: {row['evidence']}")
        screen.print()
        for (kind, advice), regions in kinds.items():
            screen.print(Text.assemble((f"{kind.capitalize()}. ", "bold"), advice))
            for region in regions:
                screen.print(textwrap.fill(region, screen.width, initial_indent="  ", subsequent_indent="    "))
            screen.print()


def _width(table: Table) -> int:
    return sum(max(map(len, column)) + 2 for column in zip(*table._grid().cells, strict=True)) - 2


def _with_short_names(table: Table, screen: Console) -> Table:
    """Kernels' names can fill pages. Their two ends say the most, once unitrace's launch sizes are gone."""
    room = max(screen.width // 2 - 4, 16)

    def short(name: str) -> str:
        name = name if len(name) <= room else name.partition("[SIMD")[0]
        return name if len(name) <= room else f"{name[: room // 2 - 3]}...{name[-(room // 2) :]}"

    shortened = copy(table)
    shortened._columns = {name: table[name] for name in table if name not in table._folded}
    shortened._columns["region"] = np.array([short(name) for name in table["region"]], object)
    return shortened


def last_second(recording: Recording) -> str:
    """The main figures of a recording that is being written, on one line."""

    def only_its_end(runs: list[Run]) -> list[Run]:
        end = Region(Intervals.between(max(runs[-1].end_ns - 10**9, runs[-1].start_ns), runs[-1].end_ns))
        return [replace(runs[-1], regions={"now": end}.copy)]

    with recording._viewed(only_its_end)._read() as runs:
        known = columns.available(runs[0].streams)
        names = [name for name in (*_REGION_FIGURES, "power") if name in known]
        table = summarise(runs, names, (), whole_run=False)
    figures = [f"{name} {text.quantity(table[name].tolist()[0], table.units[name])}" for name in names]
    return ", ".join([text.duration(runs[0].end_ns - runs[0].start_ns), *figures, *["simulated"] * table.simulated])
