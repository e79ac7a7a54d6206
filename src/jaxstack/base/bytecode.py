"""Bytecode, compiled on all cores by the image's Python version. It is the same on any processor."""

import pickle
import posixpath
import subprocess
import threading
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import ExitStack
from typing import Any, Self

from jaxstack import conda
from jaxstack.cache import Cache
from jaxstack.errors import JaxstackError
from jaxstack.host import parallel, process
from jaxstack.oci.formats import EPOCH

SOURCE_TIME = EPOCH + 86_400
"""The time of the files that have bytecode. No other layer's have it, so an overwritten source is noticed."""
BATCH_BYTES = 4 << 20
# A new fork page-faults on all of its memory, and the compiler frees and allocates it again for every file.
# Telling glibc to keep that memory, in huge pages, makes compiling a tenth faster.
_MALLOC = {"trim_threshold": 1 << 30, "mmap_threshold": 32 << 20, "top_pad": 16 << 20, "hugetlb": 1}
_MALLOC |= {"tcache_count": 1000, "mxfast": 0}
_ENVIRONMENT = {
    "GLIBC_TUNABLES": ":".join(f"glibc.malloc.{name}={value}" for name, value in _MALLOC.items()),
    "PYTHONHASHSEED": "0",
}

# The header is PEP 552's: no flags, then the source's time and size.
# Each batch gets a fresh fork, as marshal's output depends on which strings the process has interned before.
# The current folder is taken off the path by hand, as Python 3.10 has no -P.
_WORKER = f"""
import sys
sys.path.remove("")
import gc, importlib.util, marshal, os, pickle, signal, struct, warnings
gc.disable()
signal.signal(signal.SIGINT, signal.SIG_DFL)
signal.signal(signal.SIGPIPE, signal.SIG_DFL)
warnings.simplefilter("ignore")

def compiled(path, source):
    try:
        code = compile(source, "/" + path, "exec", dont_inherit=True, optimize=0)
        header = importlib.util.MAGIC_NUMBER + struct.pack("<3I", 0, {SOURCE_TIME}, len(source))
        return header + marshal.dumps(code)
    except Exception:
        return None

while os.fork():
    if os.wait()[1]:
        sys.exit()
if not sys.stdin.buffer.peek(1):
    os._exit(1)
batch = pickle.load(sys.stdin.buffer)
pickle.dump([(path, compiled(path, source)) for path, source in batch], sys.stdout.buffer, 4)
sys.stdout.buffer.flush()
os._exit(0)
"""

Sources = list[tuple[str, bytes]]


def cache_path(path: str, python: str) -> str:
    folder, name = posixpath.split(path)
    return f"{folder}/__pycache__/{name.removesuffix('.py')}.cpython-{python.replace('.', '')}.pyc"


class Compilers:
    """One interpreter for each core, started when there is work for it."""

    def __init__(self, cache: Cache, python: str) -> None:
        self.python = python
        self._command = [str(conda.fetch_tool(cache, f"python{python}")), "-sS", "-c", _WORKER]
        self._pool = parallel.Pool(parallel.CORES)
        self._children = ExitStack()
        self._thread = threading.local()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: Any) -> None:
        with self._children:
            self._pool.__exit__(*error)

    def batch(self) -> "Batch":
        return Batch(self)

    def submit(self, sources: Sources) -> "Future[Sources]":
        return self._pool.submit(self._compile, sources)

    def _compile(self, sources: Sources) -> Sources:
        if not hasattr(self._thread, "child"):
            started = process.start(
                self._command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=_ENVIRONMENT
            )
            self._thread.child = self._children.enter_context(started)
        child = self._thread.child
        try:
            pickle.dump(sources, child.stdin, 4)
            child.stdin.flush()
            return [(path, bytecode) for path, bytecode in pickle.load(child.stdout) if bytecode]
        except (OSError, EOFError, pickle.UnpicklingError):
            raise JaxstackError(
                f"Python {self.python} crashed while compiling {sources[0][0]} or a neighbour."
            ) from None


class Batch:
    """Sources go in as they are met and compile in the background. Those that do not compile give nothing."""

    def __init__(self, compilers: Compilers) -> None:
        self._compilers = compilers
        self._waiting: Sources = []
        self._size = 0
        self._futures: list[Future[Sources]] = []

    def add(self, path: str, source: bytes) -> None:
        self._waiting.append((path, source))
        self._size += len(source)
        if self._size >= BATCH_BYTES:
            self.send()

    def send(self) -> None:
        if self._waiting:
            self._futures.append(self._compilers.submit(self._waiting))
            self._waiting, self._size = [], 0

    def results(self) -> Iterator[tuple[str, bytes]]:
        """Each source's path with its bytecode, in the order of adding."""
        self.send()
        while self._futures:
            parallel.checkpoint()
            yield from self._futures.pop(0).result()
