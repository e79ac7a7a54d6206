"""Finding roots and minima."""

from typing import Any

import jax.numpy as jnp
import optimistix as optx

from jax_doctor.calls import expect_close, loss_of, transforms

NEEDS = ("optimistix",)


def _residual(point: Any, scale: Any) -> Any:
    return point**2 - 4 * scale


def root_find() -> None:
    transforms(lambda scale: optx.root_find(_residual, optx.Newton(1e-4, 1e-4), jnp.ones(2), scale).value, 2)


def least_squares() -> None:
    solver = optx.LevenbergMarquardt(1e-4, 1e-4)
    expect_close(optx.least_squares(_residual, solver, jnp.ones(2), 1.0).value, 2)


def minimise() -> None:
    solution = optx.minimise(lambda point, _: loss_of(point), optx.BFGS(1e-4, 1e-4), jnp.zeros(2))
    expect_close(solution.value, 1)
