"""Every example and every Python block of the manual runs."""

import os
import re
import subprocess
import sys
import sysconfig

import pytest

from l0metrics.abi import constants
from tests.conftest import REPO

PAGES = [REPO / "README.md", *sorted(REPO.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL)


def run_on_the_mock(command, folder):
    environment = {**os.environ, "L0METRICS_BACKEND": "mock"}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, timeout=100)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name)
def test_python_blocks_run_in_order(page, tmp_path):
    run_on_the_mock([sys.executable, "-c", "\n".join(blocks(page, "python"))], tmp_path)


@pytest.mark.parametrize("example", sorted(REPO.glob("examples/*.py")), ids=lambda example: example.name)
def test_examples_run(example, tmp_path):
    assert run_on_the_mock([sys.executable, example], tmp_path)


@pytest.mark.parametrize("page", [page for page in PAGES[1:] if blocks(page, "sh")], ids=lambda page: page.name)
@pytest.mark.slow
def test_shell_blocks_run_in_order(page, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", sysconfig.get_path("scripts"), prepend=os.pathsep)
    run_on_the_mock(["sh", "-ec", "\n".join(blocks(page, "sh"))], tmp_path)


def test_the_table_of_c_functions_is_complete():
    listed = set(re.findall(r"`(ze\w+)`", (REPO / "docs/c-functions.md").read_text(encoding="utf-8")))
    assert listed == {name.removesuffix("_A") for name in constants.FUNCTIONS}
