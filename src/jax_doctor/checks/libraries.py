"""Checks that call the common libraries built on jax."""

from __future__ import annotations

from dataclasses import dataclass

from jax_doctor.blame import diagnose
from jax_doctor.checks.backend import JAX_IS_BROKEN
from jax_doctor.children import Step, StepResult
from jax_doctor.exam import Exam, Setting
from jax_doctor.findings import Finding, brief, listed
from jax_doctor.known_errors import METADATA_ORDER_FIX
from jax_doctor.packages import Package


@dataclass(frozen=True)
class Exercise:
    """A real use of a library. It applies when `package` has `module` and `others` are installed."""

    name: str
    function: str
    does: str
    package: str
    module: str
    others: tuple[str, ...] = ()

    def applies(self, exam: Exam) -> bool:
        package = exam.installed.get(self.package)
        folder = self.module.replace(".", "/") + "/"
        has_module = package and any(path.startswith(folder) for path in package.paths)
        return bool(has_module) and all(map(exam.installed.get, self.others))

    def __call__(self, exam: Exam) -> Finding | None:
        if not self.applies(exam):
            return None
        if not exam.bare_jax().ok:
            return JAX_IS_BROKEN
        outcome = _exercised(exam)[self.name]
        if outcome.ok:
            done = f"{self.does} works with {listed(exam.installed.present(self.package, *self.others))}"
            if outcome.value == "metadata-order":
                known = (
                    "known upstream fault: reordering a Param's metadata raises `Mismatch custom node data`"
                )
                return Finding("pass", f"{done}\n{known}", fix=METADATA_ORDER_FIX)
            return Finding("pass", done)
        if _call_is_at_fault(outcome):
            return Finding("unverified", f"this {self.package} has another API: {brief(outcome.error)}")
        return diagnose(exam, self.does, outcome, exam.installed.get(self.package))


EXERCISES = (
    Exercise("jax-scipy", "jax_scipy", "solving a linear system", "jax", "jax.scipy"),
    Exercise("optax", "optax_update", "an optimiser update", "optax", "optax"),
    Exercise("flax-linen", "linen_step", "a linen train step", "flax", "flax.linen", ("optax",)),
    Exercise("flax-nnx", "nnx_step", "an nnx train step", "flax", "flax.nnx", ("optax",)),
    Exercise(
        "flax-partitioning",
        "nnx_partitioning",
        "taking partitioned parameters through split, merge and the optimiser",
        "flax",
        "flax.nnx",
        ("optax",),
    ),
    Exercise(
        "orbax",
        "orbax_round_trip",
        "saving and restoring with another sharding",
        "orbax-checkpoint",
        "orbax.checkpoint",
    ),
    Exercise("grain", "grain_batch", "reading a batch", "grain", "grain"),
    Exercise("chex", "chex_assertions", "asserting inside jit", "chex", "chex"),
    Exercise("equinox", "equinox_step", "a train step", "equinox", "equinox"),
    Exercise("haiku", "haiku_step", "a train step", "dm-haiku", "haiku"),
    Exercise(
        "tensorflow-probability",
        "tfp_sample",
        "sampling a distribution",
        "tensorflow-probability",
        "tensorflow_probability.substrates.jax",
    ),
)


def _exercised(exam: Exam) -> dict[str, StepResult]:
    """All exercises share a process, because importing the libraries takes longer than calling them."""
    chosen = [exercise for exercise in EXERCISES if exercise.applies(exam)]
    outcomes = exam.run_each(Setting.CPU, [Step(f"libraries.{exercise.function}") for exercise in chosen])
    return {exercise.name: outcome for exercise, outcome in zip(chosen, outcomes)}


def works(exam: Exam, package: Package) -> bool:
    """Whether this library was called for real, and never failed."""
    own = [exercise for exercise in EXERCISES if exercise.package == package.name and exercise.applies(exam)]
    return bool(own) and all(_exercised(exam)[exercise.name].ok for exercise in own)


def _call_is_at_fault(outcome: StepResult) -> bool:
    """The probe itself named something that this release of the library does not have."""
    ours = bool(outcome.frames) and outcome.frames[-1].endswith("jax_doctor/probes/libraries.py")
    return ours and outcome.error.startswith(("AttributeError", "TypeError", "ImportError"))
