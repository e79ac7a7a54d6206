"""A train step."""

from typing import Any

import haiku as hk
import jax
import jax.numpy as jnp

from jax_doctor.calls import INPUTS, expect_descent, key, loss_of, transforms

NEEDS = ("haiku.nets",)


def train() -> None:
    model = hk.transform(lambda inputs: hk.nets.MLP([8, 1], activation=jnp.tanh)(inputs))

    def step(params: Any) -> tuple[Any, Any]:
        loss, gradients = jax.value_and_grad(lambda params: loss_of(model.apply(params, None, INPUTS)))(
            params
        )
        return jax.tree.map(lambda weight, gradient: weight - 0.05 * gradient, params, gradients), loss

    params = jax.jit(model.init)(key(), INPUTS)
    expect_descent(jax.jit(step), params)
    transforms(lambda scale: model.apply(params, None, scale * INPUTS), reverse=False)


def state_and_lifted_transforms() -> None:
    def layers(inputs: Any) -> Any:
        inputs = hk.BatchNorm(True, True, 0.9)(hk.Conv1D(8, 3)(inputs), is_training=True)
        inputs = hk.remat(hk.vmap(hk.Linear(8), split_rng=False))(hk.dropout(hk.next_rng_key(), 0.1, inputs))
        core = hk.LSTM(8)
        return hk.dynamic_unroll(core, inputs, core.initial_state(16))

    model = hk.transform_with_state(layers)
    jax.eval_shape(lambda inputs: model.apply(*model.init(key(), inputs), key(), inputs), INPUTS[None])
