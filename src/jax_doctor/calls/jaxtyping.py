"""Matching arrays against shape annotations."""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PyTree

from jax_doctor.calls import INPUTS, expect

NEEDS = ("jaxtyping",)


def annotations_match() -> None:
    def check(values: Any) -> None:
        expect(isinstance(values, Float[Array, "rows 8"]), "an array does not match its own shape")
        expect(isinstance([values], PyTree[Float[Array, "..."]]), "a tree does not match its leaves")
        expect(not isinstance(values, Float[Array, "rows 7"]), "an array matches another shape")
        expect(not isinstance(values, Int[Array, "..."]), "an array matches another dtype")

    check(jnp.asarray(INPUTS))
    jax.eval_shape(check, INPUTS)
