"""Converting between jax and TensorFlow functions."""

from __future__ import annotations

import jax.numpy as jnp
import numpy as np
import tensorflow as tf
from jax.experimental import jax2tf

from jax_doctor.calls import INPUTS, expect_close, transforms

NEEDS = ("tensorflow", "jax.experimental.jax2tf")
BRIDGE = True
tf.config.set_visible_devices([], "GPU")


def convert() -> None:
    converted = jax2tf.convert(lambda rows: jnp.sum(rows**2), polymorphic_shapes=["batch, 8"])
    rows = tf.Variable(INPUTS)
    with tf.GradientTape() as tape:
        total = tf.function(converted, autograph=False)(rows)
    expect_close(total, np.sum(INPUTS**2))
    expect_close(tape.gradient(total, rows), 2 * INPUTS, "the gradient")


def call_tf() -> None:
    transforms(jax2tf.call_tf(tf.math.cos), np.cos(1), vmap=False, forward=False)
