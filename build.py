#!/usr/bin/env python3
"""`python build.py ...` is `jaxstack ...`, set up first if need be."""

import os
import subprocess
import sys
from pathlib import Path

if __name__ == "__main__":
    checkout = Path(__file__).resolve().parent
    if status := subprocess.call(["make", "--silent", "-C", checkout, ".venv/.ready"], stdout=sys.stderr):
        sys.exit(status)
    os.execv(checkout / ".venv/bin/jaxstack", ["jaxstack", *sys.argv[1:]])
