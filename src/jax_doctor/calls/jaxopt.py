"""Minimising with implicit differentiation."""

from typing import Any

import jax
import jax.numpy as jnp
import jaxopt

from jax_doctor.calls import INPUTS, expect_close, transforms

NEEDS = ("jaxopt",)


def _distance(point: Any, scale: Any) -> Any:
    return jnp.sum((point - scale * INPUTS[0]) ** 2)


def gradient_descent() -> None:
    solver = jaxopt.GradientDescent(_distance, stepsize=0.5)
    transforms(lambda scale: solver.run(jnp.zeros(8), scale).params, INPUTS[0], forward=False)


def lbfgs() -> None:
    expect_close(jax.jit(lambda start: jaxopt.LBFGS(_distance).run(start, 1.0).params)(INPUTS[1]), INPUTS[0])
