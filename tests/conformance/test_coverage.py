"""Every behaviour recorded from Intel's driver has a conformance case, or a reason why not."""

import json
from fnmatch import fnmatchcase
from importlib import import_module
from pathlib import Path

import pytest

# These are about calls that native/include does not declare yet.
NOT_BOUND = [
    "stall.wrong_operation_*",
    "*.query_*",
    "oa.wrong_pool_destroy_twice",
    "*.marker_*",
    "*.programmable",
    "*.concurrent_groups",
]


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


def test_each_behaviour_is_in_exactly_one_list(endings):
    lists = [matching(endings, patterns) for patterns in (covered(), NOT_BOUND)]
    assert [name for name in endings if sum(name in names for names in lists) != 1] == []


def test_each_pattern_names_a_behaviour(endings):
    assert [pattern for pattern in covered() + NOT_BOUND if not matching(endings, [pattern])] == []
