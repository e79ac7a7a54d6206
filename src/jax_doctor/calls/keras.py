"""Fitting a model on the jax backend."""

import importlib
import os
from typing import Any

import jax
import numpy as np

from jax_doctor.calls import INPUTS, expect, expect_close, transforms

NEEDS = ("keras.src.backend.jax",)
BRIDGE = True


def _keras() -> Any:
    os.environ["KERAS_BACKEND"] = "jax"  # keras reads it once, as it is imported.
    keras = importlib.import_module("keras")
    expect(keras.backend.backend() == "jax", f"keras uses {keras.backend.backend()}")
    return keras


def fit_save_and_load() -> None:
    keras = _keras()
    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.Input((8,)), keras.layers.Dense(1)])
    model.compile(optimizer=keras.optimizers.Adam(0.01), loss="mse")
    losses = model.fit(INPUTS, np.ones((16, 1)), epochs=3, verbose=0).history["loss"]
    expect(losses[-1] < losses[0], f"the loss does not fall: {losses}")
    model.save("model.keras")
    expect_close(keras.models.load_model("model.keras").predict(INPUTS, verbose=0), model(INPUTS))
    weights = [variable.value for variable in model.trainable_variables]
    transforms(lambda scale: model.stateless_call(weights, [], scale * INPUTS)[0])


def other_layers() -> None:
    layers = _keras().layers
    settings = {"kernel_initializer": "zeros"}  # Random ones would each be compiled.
    for layer, count in (
        (layers.Conv1D(8, 3, **settings), 1),
        (layers.LSTM(8, recurrent_initializer="zeros", **settings), 1),
        (layers.MultiHeadAttention(2, 4, **settings), 2),
    ):
        layer.build(*[INPUTS[None].shape] * count)
        jax.eval_shape(lambda *inputs, layer=layer: layer(*inputs), *[INPUTS[None]] * count)
