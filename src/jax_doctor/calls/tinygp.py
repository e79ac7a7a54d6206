"""Conditioning a Gaussian process."""

from typing import Any

import jax
import numpy as np
from tinygp import GaussianProcess, kernels

from jax_doctor.calls import transforms

NEEDS = ("tinygp",)
_TIMES = np.arange(5, dtype=np.float32)


def dense() -> None:
    def predict(scale: Any) -> Any:
        process = GaussianProcess(kernels.ExpSquared(scale), _TIMES, diag=1e-4)
        return process.condition(np.sin(_TIMES), _TIMES[:2]).gp.loc

    transforms(predict, np.sin(_TIMES[:2]))


def quasiseparable() -> None:
    def likelihood(kernel: Any) -> Any:
        return GaussianProcess(kernel, _TIMES, diag=0.1).log_probability(np.sin(_TIMES))

    transforms(
        lambda scale: likelihood(kernels.quasisep.Matern32(scale)), jax.jit(likelihood)(kernels.Matern32(1.0))
    )
