"""Watches a rehearsed job from inside. A .pth file imports it into each Python process of the image.

It reports to rehearse.py, and holds the process once its step has run often enough. At start-up it imports
only built-in modules: any other would hide from the job a file of its own with that name. So it cannot share
jax-doctor's module for jax's private API. The names used here are the same from jax 0.4.33 to 0.12.
"""

import faulthandler
import os
import sys
import time
from _signal import SIGUSR2

FOLDER, RANK, PROCESSES, DEVICES, STEPS = os.environ.get("JAXSTACK_REHEARSAL", "::::0").split(":")
PATIENCE_SECONDS = 30
"""How long a job may repeat the functions that it has run, while another is still expected."""
PATIENCE_STEPS = 64
"""The same, once one of them takes a gradient. It may be one of that many microbatches."""

_functions: dict[tuple[str, int], "Function"] = {}
_by_mark: dict[str, "Function"] = {}
_jitted: set[str] = set()
"""Where each function is defined that was given to `jit`, and is part of no compiled program yet."""
_compiled: set[str] = set()
_last_call = _repeated_seconds = 0.0
_hosts: set[str] = set()


def report(event: str, **facts: object) -> None:
    with open(f"{FOLDER}/events{RANK}", "a", encoding="utf-8") as file:  # noqa: PTH123
        file.write(f"{(event, facts)!r}\n")


class Function:
    """A function that the job compiles, however many programs its arguments' shapes make of it."""

    def __init__(self, source: str) -> None:
        """`source` reads `NAME at FILE:LINE`."""
        self.source, self.name = source, source.partition(" at ")[0]
        self.calls, self.trains = 0, False
        self.is_step = False
        """Whether it has a gradient, or nothing suggests that another function will."""


def list_jaxprs(top) -> list:
    """It and those inside it, each once."""
    found, pending = {}, [top]
    while pending:
        if hasattr(jaxpr := getattr(last := pending.pop(), "jaxpr", last), "eqns") and id(jaxpr) not in found:
            found[id(jaxpr)] = jaxpr
            pending += [
                part for each in jaxpr.eqns for value in each.params.values() for part in as_tuple(value)
            ]
    return list(found.values())


def as_tuple(value: object) -> tuple:
    return value if isinstance(value, tuple) else (value,)


def is_project_file(place: str, function: Function) -> bool:
    """Whether it lies outside the installed packages, or in the one that defines the function."""
    package, source = (
        each.partition("/site-packages/")[2].partition("/")[0] for each in (place, function.source)
    )
    return package == source if package else bool(place) and sys.base_prefix not in place


def may_train(function: Function) -> bool:
    """Whether the code that is running, or the project's, speaks of gradients."""
    import re
    import traceback

    stacks = map(traceback.walk_stack, sys._current_frames().values())
    files = {frame.f_code.co_filename for stack in stacks for frame, _ in stack}
    modules = [module for module in list(sys.modules.values()) if type(module) is type(os)]
    files |= {file for each in modules if is_project_file(file := vars(each).get("__file__") or "", function)}
    for file in files - {__file__}:
        if file.endswith(".py") and not is_part_of_jax(file) and os.access(file, os.R_OK):
            with open(file, "rb") as source:  # noqa: PTH123
                if re.search(rb"grad(?:s|ients?)?\b|\bvjp\b|optimi[sz]er", source.read()):
                    return True
    return False


def is_part_of_jax(place: str) -> bool:
    """In later releases, pmap's wrapper hides the job's function, and so stands for it."""
    return f"{sys.modules['jax'].__path__[0]}/" in place and "/pmap.py:" not in place


def watch_jit(pjit) -> None:
    make = pjit.make_jit

    def made(function, *arguments, **options):
        source = sys.modules["jax._src.api_util"].fun_sourceinfo(function) or ""
        if " at " in source and source not in _compiled:
            _jitted.add(source)
        return make(function, *arguments, **options)

    pjit.make_jit = made


def watch_lowering(mlir) -> None:
    lower = mlir.lower_jaxpr_to_module

    def watched(name, program, *arguments, **options):
        jaxprs = list_jaxprs(program)
        sources = [getattr(each.debug_info, "func_src_info", None) or "" for each in jaxprs]
        _compiled.update(sources)
        _jitted.difference_update(sources)
        # jax also compiles its own functions, and each operation that runs outside a jitted one.
        if own := [source for source in sources if " at " in source and not is_part_of_jax(source)]:
            equations = [each for jaxpr in jaxprs for each in jaxpr.eqns]
            # One wrapper may hold several functions, and one function may be compiled for several shapes.
            function = _functions.setdefault((own[0], len(equations)), Function(own[0]))
            # jax notes a transform named `transpose` on each operation of a backward pass.
            notes = (note for each in equations for note in each.source_info.name_stack.stack)
            function.trains = "Transform(name='transpose')" in map(repr, notes)
            report("compile", name=function.name)
            # The name is all that the compiled program keeps of this, and several may share theirs.
            _by_mark[mark := f"rehearsed{len(_by_mark)}"] = function
            name = f"{name}_{mark}"
        return lower(name, program, *arguments, **options)

    mlir.lower_jaxpr_to_module = watched


def watch_calls(pxla) -> None:
    kind = pxla.ExecuteReplicated
    create, call, functions = kind.__init__, kind.__call__, {}

    def created(self, *arguments, **options):
        create(self, *arguments, **options)
        functions[id(self)] = _by_mark.get(self.xla_executable.hlo_modules()[0].name.rpartition("_")[2])
        # jax calls a program with effects through Python every time, and any other only the first time.
        self.has_unordered_effects |= bool(functions[id(self)])

    def called(self, *arguments):
        if not (function := functions.get(id(self))):
            return call(self, *arguments)
        if not function.calls:
            report("start", name=function.name)
        outputs = call(self, *arguments)
        count_call(function, outputs)
        return outputs

    kind.__init__, kind.__call__ = created, called


def count_call(function: Function, outputs: list) -> None:
    """A job may run a policy or prepare batches many times before its first gradient."""
    global _last_call, _repeated_seconds
    function.calls += 1
    has_update = any(each.trains for each in _functions.values())
    if function.calls <= int(STEPS):
        jax = sys.modules["jax"]
        jax.block_until_ready(outputs)
        function.is_step = function.trains or not (has_update or may_train(function))
        devices = {"devices": jax.device_count(), "processes": jax.process_count()}
        report("step" if function.is_step else "call", name=function.name, calls=function.calls, **devices)
        _repeated_seconds = 0
    else:  # A long pause is other work, such as building a dataset, and does not use the patience up.
        _repeated_seconds += min(time.monotonic() - _last_call, PATIENCE_SECONDS / 10)
    _last_call = time.monotonic()
    if function.calls >= int(STEPS) and (function.trains or not has_update):
        hold_unless_more_is_expected(function)


def hold_unless_more_is_expected(function: Function) -> None:
    """A job may take several gradients before its first update."""
    unrun = [
        source for source in list(_jitted) if is_project_file(source, function) and not is_part_of_jax(source)
    ]
    unrun += [each.source for each in _functions.values() if not each.calls]
    has_waited = _repeated_seconds > PATIENCE_SECONDS or (function.trains and function.calls > PATIENCE_STEPS)
    if has_waited or (function.is_step and not unrun):
        sys.stdout.flush()
        names = sorted({source.partition(" at ")[0] for source in unrun})
        report("done", name=function.name, calls=function.calls, is_step=function.is_step, unrun=names)
        while True:
            time.sleep(60)


def watch_meshes(mesh) -> None:
    create = mesh.Mesh.__new__

    def created(kind, *arguments, **options):
        made = create(kind, *arguments, **options)
        if made.axis_names:  # jax makes an empty one as it is imported.
            mesh.Mesh.__new__ = staticmethod(create)
            report("mesh")
        return made

    mesh.Mesh.__new__ = staticmethod(created)


def simulate_devices(bridge) -> None:
    """Whatever platform the job asks for, in its code or its own variables."""
    start = bridge.backends

    def started():
        if not bridge._backends:
            config = sys.modules["jax"].config
            config.update("jax_platforms", "cpu")
            config.update("jax_platform_name", "")
            flag = f"--xla_force_host_platform_device_count={DEVICES}"
            os.environ["XLA_FLAGS"] = f"{os.environ.get('XLA_FLAGS', '')} {flag}".strip()
        return start()

    bridge.backends = started


def supply_peers(distributed) -> None:
    """On a TPU or under Slurm, `jax.distributed.initialize()` finds its peers by itself."""
    initialize = distributed.State.initialize

    def initialized(self, address=None, count=None, rank=None, devices=None, _=None, *more, **options):
        options.pop("cluster_detection_method", None)
        peers = (address or "localhost:6002", count or int(PROCESSES), int(RANK) if rank is None else rank)
        return initialize(self, *peers, devices, "deactivate", *more, **options)

    distributed.State.initialize = initialized


_PATCHES = {
    "jax._src.distributed": supply_peers,
    "jax._src.interpreters.mlir": watch_lowering,
    "jax._src.interpreters.pxla": watch_calls,
    "jax._src.mesh": watch_meshes,
    "jax._src.pjit": watch_jit,
    "jax._src.xla_bridge": simulate_devices,
}


class Finder:
    """Patches each of those modules as soon as it has run, before another can take a name from it."""

    @staticmethod
    def find_spec(name, path=None, target=None):
        if name not in _PATCHES:
            return None
        from importlib.machinery import PathFinder

        if spec := PathFinder.find_spec(name, path):
            run = spec.loader.exec_module
            spec.loader.exec_module = lambda module: (run(module), _PATCHES[name](module))
        return spec


def hear(event: str, arguments: tuple) -> None:
    if event == "sys.excepthook" and "jax" in sys.modules:
        report("crash", pid=os.getpid(), error=f"{arguments[1].__name__}: {arguments[2]}"[:8000])
    elif event == "socket.getaddrinfo" and (host := str(arguments[0])) not in _hosts:
        _hosts.add(host)
        if host not in ("None", "", "localhost", "0.0.0.0", "::", "::1") and not host.startswith("127."):
            report("network", host=host)


if FOLDER:
    sys.meta_path.insert(0, Finder)
    sys.addaudithook(hear)
    # So that a job which is stopped can say where it was.
    _stacks = os.open(f"{FOLDER}/stack{os.getpid()}", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    faulthandler.register(SIGUSR2, _stacks)
