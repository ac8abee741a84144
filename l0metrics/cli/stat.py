"""`l0metrics stat`."""

from __future__ import annotations

import click

from l0metrics.capture.profile import profile
from l0metrics.capture.program import Program
from l0metrics.cli import options, output
from l0metrics.cli.screen import Overview

_STANDARD_ERROR = 2
_MOST_REGIONS = 3  # What fits 24 lines beside the figures.


@click.command(context_settings=options.TAKES_PROGRAM)
@options.capture
@options.output
@options.overwrite
@options.as_json
@click.argument("program", nargs=-1, required=True)
def stat(
    program: tuple[str, ...],
    group: str | None,
    metrics: list[str] | None,
    device: str | None,
    period_ns: int,
    backend: str | None,
    output_path: str | None,
    overwrite: bool,
    as_json: bool,
) -> None:
    """Run PROGRAM and show on one screen what the GPU did meanwhile. The exit status is PROGRAM's."""
    child = Program(program)
    what = options.what_to_sample(group, metrics)
    capture = profile(
        what, device=device, period_ns=period_ns, sync=False, output=output_path, overwrite=overwrite, backend=backend
    )
    capture._command = program
    with capture:
        status = child.run(stdout=_STANDARD_ERROR if as_json else None)
    with capture.recording as recording:
        overview = Overview(recording)
        if as_json:
            output.print_json(overview.document(exit_status=status))
        else:
            overview.show(output.console(stderr=True), _MOST_REGIONS)
    raise SystemExit(status)
