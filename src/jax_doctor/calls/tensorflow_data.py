"""Feeding jax from tf.data."""

import jax
import jax.numpy as jnp
import tensorflow as tf

from jax_doctor.calls import INPUTS, expect_close

NEEDS = ("tensorflow",)
BRIDGE = True
tf.config.set_visible_devices([], "GPU")


def batches() -> None:
    dataset = tf.data.Dataset.from_tensor_slices(INPUTS).map(tf.negative).batch(16)
    expect_close(jax.jit(jnp.negative)(next(dataset.as_numpy_iterator())), INPUTS, "the batch")
