"""Checking a function's jaxtyping annotations with beartype."""

from __future__ import annotations

import beartype

from jax_doctor.calls._shapes import expect_shape_checking

NEEDS = ("beartype", "jaxtyping")
BRIDGE = True


def checked_functions() -> None:
    expect_shape_checking(beartype.beartype)
