"""Stepping an environment."""

from typing import Any

import jax
import jax.numpy as jnp
from brax import envs

from jax_doctor.calls import INPUTS, expect, key, transforms

NEEDS = ("brax.envs",)


def inverted_pendulum() -> None:
    environment = envs.get_environment("inverted_pendulum")
    state = jax.jit(environment.reset)(key())
    transforms(lambda push: environment.step(state, 0.1 * push[None]).obs, forward=False, reverse=False)
    batched = envs.create("inverted_pendulum", batch_size=2, backend="spring")
    jax.eval_shape(lambda seed: batched.step(batched.reset(seed), jnp.zeros((2, 1))).obs, key())


def training_networks() -> None:
    from brax.training.acme import running_statistics
    from brax.training.agents.ppo import networks, train

    expect(callable(train.train), "PPO has no train function")
    ppo = networks.make_ppo_networks(8, 2, running_statistics.normalize)

    def act(observations: Any) -> Any:
        statistics = running_statistics.update(running_statistics.init_state(observations[0]), observations)
        return networks.make_inference_fn(ppo)((statistics, ppo.policy_network.init(key())))(
            observations, key()
        )

    jax.eval_shape(act, INPUTS)
