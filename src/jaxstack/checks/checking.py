"""Build -> Report, running only the checks whose earlier results do not hold."""

from collections.abc import Sequence

from jax_doctor.results import Report, Result
from jaxstack.cache import tracing
from jaxstack.checks import reuse, suite, waivers, workload
from jaxstack.checks.verdict import REPORTS, report_key, verdict
from jaxstack.checks.workload import Check
from jaxstack.engines.build import Build
from jaxstack.host import progress
from jaxstack.oci.store import Store


def check(store: Store, build: Build, *, again: bool = True) -> Report:
    """Run the checks. Without `again`, only those whose earlier results a change can have affected."""
    stack, own = build.stack, workload.read_checks(build.stack)
    key = report_key(build, own)
    # The registry is asked only where its answer could save fetching layers.
    look = store.find if own and not all(layer.is_here for layer in build.image.layers) else store.get
    if not again and (stored := look(REPORTS, key)):
        report = waivers.apply(stack, stored)
        if verdict(stack, report) == "pass":
            return report
    with tracing() as trace:
        memory = reuse.Memory(store, build)
        if not again and (whole := memory.find_whole()):
            results = suite.run(store, build, own, None).checks if own else ()
            progress.say(f"  reusing jax-doctor's results from {whole.image[:19]}")
            results = (*whole.results, *results, whole.note)
        else:
            results = _examine(memory, own, None if again else memory.find_unaffected())
    return waivers.apply(stack, store.put(REPORTS, key, Report(results), trace))


def _examine(
    memory: reuse.Memory, own: Sequence[Check], earlier: reuse.Examination | None
) -> tuple[Result, ...]:
    """Run jax-doctor, less its `earlier` passes, and the workload's checks."""
    options = [f"--watch={module}" for module in memory.local_modules]
    options += [f"--skip={name}" for name in earlier.names] if earlier else []
    results = suite.run(memory.store, memory.build, own, options).checks
    if earlier:
        progress.say(f"  reusing {len(earlier.names)} of jax-doctor's results from {earlier.image[:19]}")
        results = (*earlier.results, *results)
    names = {each.name for each in own}
    memory.keep(tuple(each for each in results if each.name not in names), all_ran=not earlier)
    return (*results, earlier.note) if earlier else results
