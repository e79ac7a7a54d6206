"""Prints a Markdown table. Needs root, for its Docker daemon, and 40 GB of disk."""

import argparse
import os
import sys
import tempfile
from pathlib import Path

from benchmarks.bench import Bench
from benchmarks.cases import CASES
from support import services

parser = argparse.ArgumentParser(prog="make bench ARGS=...", description=__doc__)
parser.add_argument("cases", nargs="*", metavar="CASE", help=f"default: all of {', '.join(CASES)}")
parser.add_argument("--runs", type=int, default=3)
parser.add_argument(
    "--cache", type=Path, help="a jaxstack cache to keep between runs; its layers are dropped"
)
options = parser.parse_args()
if unknown := set(options.cases) - set(CASES):
    parser.error(f"no case {min(unknown)}")

with (
    tempfile.TemporaryDirectory(prefix="bench-") as name,
    services.registry(Path(name, "registry")) as registry,
    services.docker_daemon() as docker,
):
    bench = Bench(
        Path(name), (options.cache or Path(name, "cache")).resolve(), registry, docker, options.runs
    )
    print(f"Medians of {options.runs} runs on {len(os.sched_getaffinity(0))} cores.\n")
    print("| case | jaxstack | beside | ratio |\n| --- | --- | --- | --- |")
    for case in options.cases or CASES:
        print(f"{case} ...", file=sys.stderr)
        for row in CASES[case](bench):
            print(f"| {' | '.join(row)} |", flush=True)
