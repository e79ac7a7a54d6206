"""Exporting a function as a SavedModel."""

import jax.numpy as jnp
import tensorflow as tf
from orbax import export

from jax_doctor.calls import INPUTS, expect_close

NEEDS = ("orbax.export", "tensorflow")
tf.config.set_visible_devices([], "GPU")


def saved_model() -> None:
    module = export.JaxModule({"weights": jnp.asarray(INPUTS)}, lambda params, row: params["weights"] @ row)
    serving = export.ServingConfig("serving_default", input_signature=[tf.TensorSpec([8], tf.float32)])
    export.ExportManager(module, [serving]).save("model")
    expect_close(tf.saved_model.load("model")(INPUTS[0]), INPUTS @ INPUTS[0])
