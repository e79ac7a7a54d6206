"""Sampling with NUTS."""

from typing import Any

import blackjax
import jax
import jax.numpy as jnp

from jax_doctor.calls import expect_close, key

NEEDS = ("blackjax",)


def _log_density(position: Any) -> Any:
    return -jnp.sum((position["mean"] - 2) ** 2) / 2


def parallel_chains() -> None:
    nuts = blackjax.nuts(_log_density, step_size=0.5, inverse_mass_matrix=jnp.ones(1))

    def chain(seed: Any) -> Any:
        start = nuts.init({"mean": jnp.zeros(1)})
        end, _ = jax.lax.scan(lambda state, seed: nuts.step(seed, state), start, jax.random.split(seed, 20))
        return end.position["mean"]

    expect_close(jax.jit(jax.vmap(chain))(jax.random.split(key(), 256)).mean(), 2, "the mean", 0.2)


def window_adaptation() -> None:
    warmup = blackjax.window_adaptation(blackjax.nuts, _log_density)
    jax.eval_shape(lambda seed: warmup.run(seed, {"mean": jnp.zeros(1)}, 30)[0].state, key())
