"""A linen train step."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import linen, serialization
from flax.training.train_state import TrainState

from jax_doctor.calls import INPUTS, expect, expect_descent, key, loss_of, transforms

NEEDS = ("flax.linen", "optax")


def train() -> None:
    # The lifted transforms are the part of linen that leans most on jax's internals.
    model = linen.Sequential([linen.remat(linen.Dense)(8), linen.LayerNorm(), linen.jit(linen.Dense)(1)])

    def step(state: Any) -> tuple[Any, Any]:
        loss, gradients = jax.value_and_grad(lambda params: loss_of(model.apply(params, INPUTS)))(
            state.params
        )
        return state.apply_gradients(grads=gradients), loss

    params = jax.jit(model.init)(key(), INPUTS)
    expect_descent(jax.jit(step), TrainState.create(apply_fn=model.apply, params=params, tx=optax.adam(0.01)))
    transforms(lambda scale: model.apply(params, scale + INPUTS), reverse=False)


def other_layers() -> None:
    for layer in (
        linen.SelfAttention(num_heads=2),
        linen.Conv(8, (3,)),
        linen.BatchNorm(False),
        linen.RNN(linen.GRUCell(8)),
    ):
        jax.eval_shape(layer.init, key(), INPUTS[None])


def serialise() -> None:
    params = {"kernel": jnp.asarray(INPUTS)}
    restored = serialization.from_bytes(params, serialization.to_bytes(params))
    expect(np.array_equal(restored["kernel"], INPUTS), "serialised parameters differ")
