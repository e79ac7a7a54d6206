"""A K-FAC train step."""

from typing import Any

import jax
import jax.numpy as jnp
import kfac_jax

from jax_doctor.calls import INPUTS, expect_descent, key, loss_of

NEEDS = ("kfac_jax",)


def train() -> None:
    def loss(params: Any, batch: Any) -> Any:
        outputs = batch @ params["kernel"] + params["bias"]
        kfac_jax.register_squared_error_loss(outputs, jnp.ones_like(outputs))
        return loss_of(outputs)

    optimiser = kfac_jax.Optimizer(jax.value_and_grad(loss), l2_reg=0.0, num_burnin_steps=0)
    params, batch = {"kernel": jnp.zeros((8, 2)), "bias": jnp.zeros(2)}, jnp.asarray(INPUTS)

    def step(state: Any) -> tuple[Any, Any]:
        *state, statistics = optimiser.step(
            *state, key(), batch=batch, learning_rate=0.1, momentum=0.0, damping=1.0
        )
        return state, statistics["loss"]

    expect_descent(step, (params, optimiser.init(params, key(), batch)))
