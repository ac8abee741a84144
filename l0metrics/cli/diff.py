"""`l0metrics diff`."""

from __future__ import annotations

import math
from typing import Any

import click
from rich.console import Console

from l0metrics import text
from l0metrics.analysis.diff import compare
from l0metrics.analysis.limits import Limit, check
from l0metrics.cli import gate, options, output
from l0metrics.formats.documents import document
from l0metrics.formats.load import load
from l0metrics.formats.markdown import literal, markdown
from l0metrics.table import Table

_PER_CALL = "Durations and counts are per call."
_UNKNOWN = "To know the noise, record with --repeat 5, or mark a region that runs several times."


@click.command()
@click.argument("old", type=click.Path())
@click.argument("new", type=click.Path())
@options.metrics
@gate.fail_on
@click.option("--markdown", "as_markdown", is_flag=True, help="Print Markdown, for a pull request.")
@options.as_json
@options.backend
def diff(
    old: str,
    new: str,
    metrics: list[str] | None,
    limits: tuple[Limit, ...],
    as_markdown: bool,
    as_json: bool,
    backend: str | None,
) -> None:
    """Compare two recordings by region, and tell changes from noise. This needs no GPU.

    A limit may be a change, as in --fail-on 'duration_ns>+5%'. A change within noise does not break it.
    """
    if as_json and as_markdown:
        raise click.UsageError("Give either --json or --markdown.")
    with load(old) as before, load(new) as after:
        comparison = compare(before, after, metrics, also=[limit.metric for limit in limits if limit.relative])
        table = comparison.table
        results = check(limits, [before, after], backend, table)
    for warning in comparison.warnings:
        click.echo(f"Warning: {text.printable(warning)}", err=True)
    notes = [_PER_CALL, *[_UNKNOWN] * ("noise unknown" in table["judgement"].tolist())]
    if as_markdown:
        remarks = [f"- {literal(line)}" for line in (*gate.findings(results), *comparison.warnings)]
        click.echo("\n\n".join(filter(None, ["\n".join(remarks), markdown(_readable(table)), *notes])))
    elif not as_json:
        _show(output.console(), table, notes)
    status, checked = gate.announce(results)
    if as_json:
        output.print_json(document(table, warnings=comparison.warnings, limits=checked))
    click.get_current_context().exit(status)


def _readable(table: Table) -> Table:
    """Each row's values in its own unit."""
    cells: dict[str, Any] = {name: table[name] for name in table if name != "unit"}
    for side in ("old", "new"):
        cells[side] = list(map(text.quantity, table[side].tolist(), table["unit"]))
    cells["change"] = ["-" if math.isnan(change) else f"{change:+.1f}%" for change in table["change"].round(1) + 0]
    return Table(cells, table.units, simulated=table.simulated)._printed_with(table._remarks)


def _show(screen: Console, table: Table, notes: list[str]) -> None:
    readable = _readable(table)
    for region in dict.fromkeys(table["region"]):
        screen.print(text.printable(region), style="bold underline")
        output.print_table(
            screen, readable[table["region"] == region]._only(readable.columns[1:]), label_simulated=False
        )
        screen.print()
    for note in notes:
        screen.print(note)
    if table.simulated:
        screen.print(f"({text.SIMULATED})", style="yellow")
