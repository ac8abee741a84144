"""Every behaviour recorded from Intel's driver has a conformance case."""

import json
from fnmatch import fnmatchcase
from importlib import import_module
from pathlib import Path

import pytest


@pytest.fixture(scope="module")
def endings(reference):
    """How each recorded case ended, by its name."""
    cases = json.loads((reference / "driver" / "behaviours.json").read_text(encoding="utf-8"))
    return {case["name"]: case["end"] for case in cases}


def covered():
    modules = [import_module(f"{__package__}.{path.stem}") for path in Path(__file__).parent.glob("test_*.py")]
    tests = [value for module in modules for name, value in vars(module).items() if name.startswith("test_")]
    marks = [mark for test in tests for mark in getattr(test, "pytestmark", ()) if mark.name == "covers"]
    return [pattern for mark in marks for pattern in mark.args]


def matching(names, patterns):
    return {name for name in names if any(fnmatchcase(name, pattern) for pattern in patterns)}


def test_each_behaviour_is_covered(endings):
    assert endings.keys() - matching(endings, covered()) == set()


def test_each_pattern_names_a_behaviour(endings):
    assert [pattern for pattern in covered() if not matching(endings, [pattern])] == []
