import subprocess
import sys

import pytest
from click.testing import CliRunner

from l0metrics.cli import main

COMMAND = [sys.executable, "-m", "l0metrics"]


@pytest.fixture(autouse=True)
def _on_the_mock(_no_user_settings, monkeypatch, tmp_path):
    monkeypatch.setenv("L0METRICS_BACKEND", "mock")
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def cli():
    """Run a command in this process."""
    return lambda *arguments: CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


@pytest.fixture
def shell():
    """Run a command as a process of its own, for tests about streams and signals."""
    return lambda *arguments, **options: subprocess.run(
        [*COMMAND, *map(str, arguments)], capture_output=True, text=True, timeout=60, **options
    )
