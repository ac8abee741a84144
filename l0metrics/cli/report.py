"""`l0metrics report`."""

from __future__ import annotations

import click

from l0metrics.cli import options, output
from l0metrics.cli.screen import Overview
from l0metrics.formats.kernels import with_kernels
from l0metrics.formats.load import load
from l0metrics.recording.summary import KEYS


@click.command()
@click.argument("files", nargs=-1, required=True, type=click.Path())
@options.metrics
@click.option("--by", multiple=True, type=click.Choice(KEYS[1:], case_sensitive=False), help="Split the rows further.")
@click.option("--kernels", metavar="TRACE", help="A row per kernel of this torch.profiler or unitrace trace.")
@options.as_json
def report(
    files: tuple[str, ...], metrics: list[str] | None, by: tuple[str, ...], kernels: str | None, as_json: bool
) -> None:
    """Summarise recordings, or unitrace's metric files, by region. This needs no GPU."""
    with load(files) as recording:
        overview = Overview(recording if kernels is None else with_kernels(recording, kernels), metrics, by)
        if as_json:
            output.print_json(overview.document())
        else:
            overview.show(output.console())
