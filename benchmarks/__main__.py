"""Prints a Markdown table. Needs root, for its Docker daemons, and 60 GB of disk for every case."""

import argparse
import compileall
import os
import sys
import sysconfig
import tempfile
from contextlib import ExitStack
from pathlib import Path

from benchmarks import cases, team
from benchmarks.bench import STACKS, Bench
from support.project import CHECKOUT

CASES = [*team.CASES, *cases.CASES]
parser = argparse.ArgumentParser(prog="make bench ARGS=...", description=__doc__)
parser.add_argument("cases", nargs="*", metavar="CASE", help=f"default: all of {', '.join(CASES)}")
parser.add_argument(
    "--stack",
    action="append",
    choices=[*STACKS, "tiny"],
    help=f"for {', '.join(team.CASES)}; may be repeated. `tiny` has a stand-in jax, to try the cases out",
)
parser.add_argument("--runs", type=int, default=3)
parser.add_argument(
    "--cache", type=Path, help="a jaxstack cache to keep between runs; its layers are dropped"
)
parser.add_argument("--buildkit", type=Path, help="a folder in which to keep BuildKit between runs")
options = parser.parse_args()
if unknown := set(options.cases) - set(CASES):
    parser.error(f"no case {min(unknown)}")

# An installed jaxstack has bytecode after its first run, and so have its dependencies.
for folder in (CHECKOUT / "src", sysconfig.get_path("purelib")):
    compileall.compile_dir(folder, quiet=2)
with tempfile.TemporaryDirectory(prefix="bench-") as name, ExitStack() as running:
    top, chosen = Path(name), options.cases or CASES
    folders = [
        (given or top / default).resolve()
        for given, default in ((options.cache, "cache"), (options.buildkit, "system"))
    ]
    bench = Bench(top, *folders, options.runs, running)
    print(f"Medians of {options.runs} runs on {len(os.sched_getaffinity(0))} cores.\n")
    print("| case | jaxstack | beside | ratio |\n| --- | --- | --- | --- |")
    work = [(case, stack) for stack in options.stack or STACKS for case in chosen if case in team.CASES]
    for case, *stack in [*work, *((case,) for case in chosen if case in cases.CASES)]:
        print(case, *stack, "...", file=sys.stderr)
        for row in (team.CASES | cases.CASES)[case](bench, *stack):
            print(f"| {' | '.join(row)} |", flush=True)
