"""Checking a function's jaxtyping annotations with typeguard."""

from __future__ import annotations

import typeguard

from jax_doctor.calls._shapes import expect_shape_checking

NEEDS = ("typeguard", "jaxtyping")
BRIDGE = True


def checked_functions() -> None:
    expect_shape_checking(typeguard.typechecked)
