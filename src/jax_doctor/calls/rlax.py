"""Computing reinforcement learning losses."""

import jax
import jax.numpy as jnp
import rlax

from jax_doctor.calls import INPUTS, expect_close, key, transforms

NEEDS = ("rlax",)


def q_learning() -> None:
    values = jnp.array([1.0, 2.0])
    # The target has no gradient, so only the first values are scaled.
    transforms(
        lambda scale: rlax.q_learning(scale * values, jnp.array(0), jnp.array(1.0), jnp.array(0.5), values), 1
    )


def returns_and_policies() -> None:
    ones = jnp.ones(3)
    transforms(lambda scale: rlax.lambda_returns(scale * ones, ones, 0 * ones, 1.0), [3, 2, 1])
    transforms(lambda scale: rlax.policy_gradient_loss(scale * INPUTS[:3], jnp.arange(3), ones, ones))
    action = jax.jit(rlax.epsilon_greedy(0.0).sample)(key(), INPUTS[0])
    expect_close(action, INPUTS[0].argmax(), "the greedy action")
