"""A train step."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp

from jax_doctor.calls import INPUTS, expect, expect_descent, key, loss_of, transforms

NEEDS = ("equinox",)


def _model() -> Any:
    return eqx.nn.MLP(8, 1, 8, 1, activation=jnp.tanh, key=key())


def train() -> None:
    def step(model: Any) -> tuple[Any, Any]:
        loss, gradients = eqx.filter_value_and_grad(lambda model: loss_of(jax.vmap(model)(INPUTS)))(model)
        return eqx.apply_updates(model, jax.tree.map(lambda gradient: -0.05 * gradient, gradients)), loss

    expect_descent(eqx.filter_jit(step), _model())


def filtered_transforms() -> None:
    model = _model()

    def apply(scale: Any) -> Any:
        inputs = eqx.error_if(scale * INPUTS, scale < 0, "the scale is negative")
        return eqx.filter_vmap(eqx.filter_checkpoint(model))(inputs)

    transforms(apply)


def other_layers() -> None:
    def layers(inputs: Any) -> Any:
        inputs = eqx.nn.MultiheadAttention(2, 8, key=key())(inputs, inputs, inputs)
        inputs = eqx.nn.Dropout(0.1)(eqx.nn.Conv1d(16, 2, 1, key=key())(inputs), key=key())
        return eqx.nn.LayerNorm(8)(eqx.nn.GRUCell(8, 8, key=key())(*inputs))

    eqx.filter_eval_shape(layers, INPUTS)


def serialise() -> None:
    model = _model()
    eqx.tree_serialise_leaves("model.eqx", model)
    expect(eqx.tree_equal(eqx.tree_deserialise_leaves("model.eqx", model), model), "the loaded model differs")
