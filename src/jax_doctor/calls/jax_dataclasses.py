"""Passing a dataclass through transformations."""

from typing import Any

import jax.numpy as jnp
import jax_dataclasses as jdc

from jax_doctor.calls import transforms

NEEDS = ("jax_dataclasses",)


def copy_and_mutate() -> None:
    state = jdc.pytree_dataclass(type("State", (), {"__annotations__": {"weights": Any}}))(jnp.ones(2))

    def scaled(scale: Any) -> Any:
        with jdc.copy_and_mutate(state, validate=False) as copy:
            copy.weights *= 2 * scale
        return jdc.jit(lambda state: state.weights)(copy)

    transforms(scaled, 2)
