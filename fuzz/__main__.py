"""Fuzz the parsers with atheris. Corpora, logs and findings stay in build/fuzz."""

import argparse
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from fuzz import TARGETS

_REPOSITORY = Path(__file__).resolve().parent.parent
_LIMITS = ("-timeout=25", "-rss_limit_mb=1024", "-malloc_limit_mb=512")


def fuzz(name: str, seconds: int) -> bool:
    """Run one target in a process of its own, and say whether it held."""
    folder = _REPOSITORY / "build" / "fuzz" / name
    corpus, log = folder / "corpus", folder / "log"
    corpus.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(TARGETS[name].seeds()):
        (corpus / f"seed-{number}").write_bytes(seed)
    options = f"-max_total_time={seconds}", f"-max_len={TARGETS[name].longest}", f"-artifact_prefix={folder}/"
    command = [sys.executable, _REPOSITORY / "fuzz" / "engine.py", name, *_LIMITS, *options, "-len_control=0", corpus]
    with log.open("w") as output:
        environment = {**os.environ, "PYTHONPATH": str(_REPOSITORY), "OPENBLAS_NUM_THREADS": "1"}
        status = subprocess.run(command, stdout=output, stderr=output, env=environment).returncode
    done = re.search(r"Done (\d+) runs in (\d+) second", log.read_text(errors="replace"))
    if status or not done:
        print(f"{name}: FAILED, see {log}", flush=True)
        return False
    print(f"{name}: {int(done[1]):,} executions in {done[2]} s", flush=True)
    return True


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m fuzz", description=__doc__)
    parser.add_argument("targets", nargs="*", metavar="TARGET", help=f"by default all: {', '.join(TARGETS)}")
    parser.add_argument("--seconds", type=int, default=300, help="for each target (default: 300)")
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="targets at once (default: one per core)")
    arguments = parser.parse_args()
    if unknown := set(arguments.targets) - TARGETS.keys():
        parser.error(f"no target {unknown.pop()!r}; choose from {', '.join(TARGETS)}")
    if arguments.seconds < 1 or arguments.jobs < 1:
        parser.error("--seconds and --jobs must be at least 1")
    with ThreadPoolExecutor(arguments.jobs) as pool:
        held = list(pool.map(partial(fuzz, seconds=arguments.seconds), arguments.targets or TARGETS))
    return 0 if all(held) else 1


if __name__ == "__main__":
    sys.exit(main())
