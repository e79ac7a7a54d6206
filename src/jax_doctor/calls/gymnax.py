"""Stepping environments."""

from typing import Any

import gymnax
import jax

from jax_doctor.calls import expect, expect_close, key

NEEDS = ("gymnax",)


def _rewards(name: str) -> Any:
    environment, params = gymnax.make(name)

    def reward(seed: Any) -> Any:
        _, state = environment.reset(seed, params)
        return environment.step(seed, state, environment.action_space(params).sample(seed), params)[2]

    return jax.jit(jax.vmap(reward))(jax.random.split(key()))


def discrete_actions() -> None:
    expect_close(_rewards("MountainCar-v0"), -1, "the reward")


def continuous_actions() -> None:
    expect((_rewards("Pendulum-v1") < 0).all(), "a swinging pendulum costs nothing")
