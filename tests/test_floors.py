"""The package's floors, as docs/architecture.md draws them, and what importing it may do."""

import ast
import json
import subprocess
import sys
from importlib.util import resolve_name

from tests.conftest import REPO

FLOORS = [
    {"errors", "table", "metric", "registry", "host", "text", "clock", "checks", "files", "gpu", "progress", "signals"},
    {"abi", "decode"},
    {"handles", "recording"},
    {"levelzero", "mdapi", "mock"},
    {"backend"},
    {"capture", "analysis"},
    {"formats", "doctor"},
    {"cli", "pytest_plugin"},
    {"__init__", "__main__"},
]
FLOOR = {part: number for number, parts in enumerate(FLOORS) for part in parts}


def imported_names(path):
    """The dotted names that a file imports anywhere: in functions and for type checking too."""
    package = ".".join(path.relative_to(REPO).parent.parts)
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)


def dependencies():
    """For each part of the package, the other parts that it imports."""
    graph = {}
    for path in (REPO / "l0metrics").rglob("*.py"):
        part = path.relative_to(REPO).parts[1].removesuffix(".py")
        names = [[*name.split("."), "__init__"] for name in imported_names(path)]
        used = {name[1] for name in names if name[0] == "l0metrics"} - {part, "__version__"}
        graph.setdefault(part, set()).update(name if name in FLOOR else "__init__" for name in used)
    return graph


def test_every_part_has_a_floor():
    assert set(dependencies()) <= set(FLOOR)


def test_imports_only_go_down():
    imports = [(part, other) for part, others in dependencies().items() for other in others]
    assert ("abi", "errors") in imports
    assert [(part, other) for part, other in imports if FLOOR[other] >= max(FLOOR[part], 1)] == []


def test_opening_a_file_needs_no_driver():
    assert not {part for part, others in dependencies().items() if "abi" in others} & {"recording", "decode"}


def test_importing_loads_no_library_and_sets_no_variable():
    code = """if True:
        import json, sys
        events, before = [], set(sys.modules)
        sys.addaudithook(lambda event, args: event in ("os.putenv", "os.unsetenv") and events.append(repr(args)))
        import l0metrics
        print(json.dumps([events, sorted(set(sys.modules) - before)]))
    """
    events, modules = json.loads(subprocess.check_output([sys.executable, "-c", code]))
    assert events == []
    packages = {module.partition(".")[0] for module in modules}
    assert packages - sys.stdlib_module_names == {"l0metrics"}  # So neither NumPy nor cffi.
    assert "ctypes" not in packages
