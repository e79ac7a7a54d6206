"""Compiling a PyTensor graph with jax, as PyMC's jax samplers do."""

import numpy as np
import pytensor
import pytensor.tensor as pt

from jax_doctor.calls import INPUTS, expect_close

NEEDS = ("pytensor.link.jax",)
BRIDGE = True


def jax_mode() -> None:
    values = pt.vector("values", dtype="float32")
    gradient = pytensor.grad(pt.sum(pt.exp(values[1:])), values)
    expect_close(pytensor.function([values], gradient, mode="JAX")(INPUTS[0])[1:], np.exp(INPUTS[0, 1:]))
