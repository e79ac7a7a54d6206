"""A tree search."""

from typing import Any

import jax
import jax.numpy as jnp
import mctx

from jax_doctor.calls import expect_close, key

NEEDS = ("mctx",)


def gumbel_muzero() -> None:
    logits, zero = jnp.zeros((1, 2)), jnp.zeros(1)

    def bandit(params: Any, seed: Any, action: Any, embedding: Any) -> tuple[Any, Any]:
        return mctx.RecurrentFnOutput(
            reward=zero + action, discount=zero, prior_logits=logits, value=zero
        ), embedding

    root = mctx.RootFnOutput(prior_logits=logits, value=zero, embedding=zero)
    search = jax.jit(lambda seed: mctx.gumbel_muzero_policy((), seed, root, bandit, 4, gumbel_scale=0.0))
    expect_close(search(key()).action, 1, "the best action")
