"""Interpolating."""

import interpax
import jax
import jax.numpy as jnp
import numpy as np

from jax_doctor.calls import expect_close, transforms

NEEDS = ("interpax",)
_KNOTS = np.linspace(0, 2, 12, dtype=np.float32)


def one_dimension() -> None:
    knots = jnp.asarray(_KNOTS)
    transforms(lambda point: interpax.interp1d(point[None], knots, jnp.sin(knots), method="cubic"), np.sin(1))


def two_dimensions() -> None:
    knots = jnp.asarray(_KNOTS)
    surface = interpax.Interpolator2D(knots, knots, jnp.outer(knots, knots))
    expect_close(jax.jit(surface.__call__)(np.array([0.5]), np.array([1.5])), 0.75)
