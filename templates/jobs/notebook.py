"""Runs a notebook's code cells in order, with IPython if the image has it. Stops at the first error."""

import ast
import asyncio
import importlib.util
import inspect
import json
import mmap
import os
import re
import subprocess
import sys
import types
from collections.abc import Callable
from pathlib import Path

FINISHED = -1
_DISPLAY_ONLY = r"%%?(time|capture|matplotlib|config|load_ext|reload_ext|autoreload)\b"


def shell(command: str) -> None:
    subprocess.run(["bash", "-c", command], check=True)


def with_ipython() -> Callable[[str], None]:
    from IPython.core.interactiveshell import InteractiveShell

    ipython = InteractiveShell.instance(colors="nocolor")
    ipython.system = lambda command: shell(ipython.var_expand(command, depth=1))
    ipython.ask_exit = sys.exit
    return lambda cell: ipython.run_cell(cell).raise_error()


def plainly() -> Callable[[str], None]:
    module = sys.modules["__main__"] = types.ModuleType("__main__")
    vars(module).update(_shell=shell, display=print)

    def run(cell: str) -> None:
        if cell.startswith("%%bash"):
            return shell(cell.partition("\n")[2])
        lines = cell.split("\n")
        while True:
            try:
                code = compile("\n".join(lines), "<cell>", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
                break
            except SyntaxError as error:
                # Only what Python rejects is taken for a magic, so `% 2` or `!= 0` may start a line.
                number = min(error.lineno or 1, len(lines)) - 1
                if not (match := re.fullmatch(r"(\s*)([!%].*)", lines[number])):
                    raise
                lines[number] = match[1] + _translate(match[2])
        if inspect.iscoroutine(result := eval(code, vars(module))):
            asyncio.run(result)
        return None

    return run


def _translate(magic: str) -> str:
    if match := re.fullmatch(r"!(.*)|%(pip .*)", magic):
        return f"_shell({match[1] or match[2]!r})"
    if match := re.fullmatch(r"%time(?:it)? +([^-].*)", magic):
        return match[1]
    if match := re.fullmatch(r"%env +(\w+)[ =]+(.*)", magic):
        return f"__import__('os').environ[{match[1]!r}] = {match[2]!r}"
    if re.match(_DISPLAY_ONLY, magic):
        return "pass"
    raise SystemExit(f"`{magic}` needs IPython. Add ipython to the workload's packages.")


def run_cells(cells: list[tuple[int, str]], position: memoryview) -> None:
    """Keep the number of the running cell in `position`, and FINISHED after the last one."""
    sys.path.insert(0, "")
    run = with_ipython() if importlib.util.find_spec("IPython") else plainly()
    process = os.getpid()
    for number, source in cells:
        position[0] = number
        try:
            run(source)
        except Exception as error:
            raise SystemExit(f"cell {number}: {type(error).__name__}: {error}") from None
        if os.getpid() != process:  # a cell forked
            os._exit(0)
    position[0] = FINISHED


def main() -> None:
    """The cells run in a child process, as a cell can end its process in ways that nothing catches."""
    cells = json.loads(Path(sys.argv.pop()).read_bytes())
    position = memoryview(mmap.mmap(-1, 8)).cast("q")
    if not (child := os.fork()):
        run_cells(cells, position)
        return
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    if status == 0 and position[0] != FINISHED:
        sys.exit(f"cell {position[0]}: the notebook exited before its end")
    sys.exit(status if status >= 0 else 128 - status)


if __name__ == "__main__":
    main()
