"""A MapReduce program."""

from typing import Any

import drjax
import jax.numpy as jnp

from jax_doctor.calls import transforms

NEEDS = ("drjax",)


def broadcast_map_and_reduce() -> None:
    def total(scale: Any) -> Any:
        return drjax.reduce_sum(drjax.map_fn(jnp.square, drjax.broadcast(scale)))

    transforms(drjax.program(placements={"clients": 3})(total), 3, vmap=False)
