"""One module for each kind of plugin, behind the interface in `base`."""

from jax_doctor.exam import Exam
from jax_doctor.plugins.base import Checker
from jax_doctor.plugins.cuda import CudaChecker
from jax_doctor.plugins.tpu import TpuChecker


def checker_for(exam: Exam) -> Checker:
    return {"cpu": Checker, "cuda": CudaChecker, "tpu": TpuChecker}[exam.accelerator.platform](exam)
