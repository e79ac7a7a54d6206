"""Stepping an environment."""

from typing import Any

import jax
import jax.numpy as jnp
import jumanji
from jumanji import wrappers

from jax_doctor.calls import expect_close, key

NEEDS = ("jumanji",)


def snake() -> None:
    environment = wrappers.AutoResetWrapper(jumanji.make("Snake-v1"))

    def steps_taken(seed: Any) -> Any:
        return environment.step(environment.reset(seed)[0], jnp.array(0))[0].step_count

    counts = jax.jit(jax.vmap(steps_taken))(jax.random.split(key(), 8))
    expect_close(counts.max(), 1, "the number of steps")
