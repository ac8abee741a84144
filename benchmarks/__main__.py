"""Print every target beside its measured figure. Name modules to run only those: `python -m benchmarks capture`."""

import sys
from importlib import import_module
from pathlib import Path

names = sys.argv[1:] or [path.stem.removeprefix("bench_") for path in sorted(Path(__file__).parent.glob("bench_*.py"))]
for name in names:
    module = import_module(f"benchmarks.bench_{name}")
    print(f"\n{module.__doc__.splitlines()[0]}")
    for result in module.run():
        print(f"  {result}", flush=True)
