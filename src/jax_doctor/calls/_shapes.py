"""The test that the calls of jaxtyping share."""

# The annotations hold shapes, which are not Python, and type checkers read them at run time.
# ruff: noqa: F722
# mypy: disable-error-code="valid-type"

from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Float, PyTree, jaxtyped

from jax_doctor.calls import INPUTS, transforms


def expect_shape_checking(typechecker: Any) -> None:
    """Uses each documented kind of axis: named, fixed, variadic, broadcast, anonymous and symbolic."""

    def project(
        inputs: Float[Array, "*batch width"], weights: Float[Array, "width 2"], bias: Float[Array, "#width _"]
    ) -> Float[Array, "*batch 2"]:
        return inputs @ (weights + bias)

    def shorten(tree: PyTree[Float[Array, "... width"]]) -> Float[Array, "... width-1"]:
        return tree[0][..., 1:]

    project, shorten = map(jaxtyped(typechecker=typechecker), (project, shorten))
    weights, bias = jnp.ones((8, 2)), jnp.zeros((1, 1))
    transforms(lambda scale: shorten([project(scale * INPUTS, weights, bias)]), INPUTS.sum(1, keepdims=True))
