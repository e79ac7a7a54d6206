"""Stepping an environment."""

import jax
import jax.numpy as jnp
import navix

from jax_doctor.calls import expect_close, key

NEEDS = ("navix",)


def empty_room() -> None:
    environment = navix.make("Navix-Empty-5x5-v0")
    steps = jax.jit(jax.vmap(lambda seed: environment.step(environment.reset(seed), jnp.array(0)).t))
    expect_close(steps(jax.random.split(key())), 1, "the number of steps")
