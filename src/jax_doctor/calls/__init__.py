"""Small real uses of the libraries built on jax, one file each, and the tools that they share.

docs/check/calls.md describes the files. Only child processes import this package, because it imports jax.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

INPUTS = np.random.default_rng(0).normal(size=(16, 8)).astype(np.float32)
_STEP = 0.01


class Note(NamedTuple):
    """What a function that passes may return, to be shown under `pass`."""

    text: str
    fix: str = ""


def key(seed: int = 0) -> Any:
    return jax.random.PRNGKey(seed)


def mesh_2d() -> Any:
    return jax.sharding.Mesh(np.array(jax.devices()).reshape(2, -1), ("fsdp", "tensor"))


def loss_of(outputs: Any) -> Any:
    return jnp.mean((outputs - 1) ** 2)


def expect(condition: Any, otherwise: str) -> None:
    if not condition:
        raise AssertionError(otherwise)


def expect_close(found: Any, expected: Any, what: str = "the result", tolerance: float = 0.01) -> None:
    """The tolerance is relative to the largest expected value, and absolute if that is below 1."""
    found, expected = np.asarray(found), np.asarray(expected)
    close = np.allclose(found, expected, rtol=0, atol=tolerance * max(1, np.abs(expected).max()))
    expect(close, f"{what} is {found}, and should be {expected}")


def expect_descent(step: Callable[[Any], tuple[Any, Any]], state: Any) -> None:
    """`step` takes a state, and returns the next state and the loss."""
    losses = []
    for _ in range(4):
        state, loss = step(state)
        losses.append(float(loss))
    expect(losses[-1] < losses[0], f"the loss does not fall: {losses}")


def transforms(
    function: Callable[[Any], Any],
    expected: Any = None,
    *,
    vmap: bool = True,
    forward: bool = True,
    reverse: bool = True,
) -> None:
    """Runs a smooth function from a scalar to an array at 1.0, under jit and each chosen transformation.

    The batch must agree with single calls, and the derivatives with a central difference.
    """
    points = np.array([1, 1 - _STEP, 1 + _STEP], jnp.result_type(float))
    value, below, above = (np.asarray(found) for found in map(jax.jit(function), points))
    expect(np.isfinite(value).all(), f"the result is not finite: {value}")
    if expected is not None:
        expect_close(value, expected)
    if vmap:
        expect_close(jax.jit(jax.vmap(function))(points), [value, below, above], "the result under vmap")
    slope = (above - below) / (2 * _STEP)
    if forward:
        derivative = jax.jit(lambda point: jax.jvp(function, (point,), (jnp.ones_like(point),))[1])
        expect_close(derivative(points[0]), slope, "the forward derivative", 0.05)
    if reverse:
        # With signs, no output's slope cancels another's.
        gradient = jax.jit(jax.grad(lambda point: jnp.mean(function(point) * np.sign(slope))))
        expect_close(gradient(points[0]), np.abs(slope).mean(), "the reverse derivative", 0.05)
