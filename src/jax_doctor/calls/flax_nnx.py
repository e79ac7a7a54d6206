"""An nnx train step."""

from typing import Any

import jax
from flax import nnx

from jax_doctor.calls import INPUTS, key, transforms
from jax_doctor.calls._nnx import expect_training

NEEDS = ("flax.nnx", "optax")


def train() -> None:
    model = nnx.Linear(8, 8, rngs=nnx.Rngs(0))
    expect_training(model)
    parts = nnx.split(model)
    transforms(lambda scale: nnx.merge(*parts)(scale * INPUTS), reverse=False)


def other_layers() -> None:
    def layers(inputs: Any) -> Any:
        rngs = nnx.Rngs(0)
        inputs = nnx.MultiHeadAttention(2, 8, decode=False, rngs=rngs)(inputs)
        inputs = nnx.Dropout(0.1, deterministic=False)(nnx.BatchNorm(8, rngs=rngs)(inputs), rngs=rngs)
        return nnx.remat(lambda layer, inputs: layer(inputs))(nnx.LayerNorm(8, rngs=rngs), inputs)

    jax.eval_shape(layers, INPUTS[None])


def stacked_layers() -> None:
    if not hasattr(nnx, "Carry"):  # Before flax 0.9, vmap and scan took other arguments.
        return

    def stack(inputs: Any) -> Any:
        layers = nnx.vmap(lambda seed: nnx.Linear(8, 8, rngs=nnx.Rngs(seed)))(jax.random.split(key()))
        apply = nnx.scan(lambda inputs, layer: layer(inputs), in_axes=(nnx.Carry, 0), out_axes=nnx.Carry)
        return apply(inputs, layers)

    jax.eval_shape(stack, INPUTS)
