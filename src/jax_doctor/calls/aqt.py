"""A quantised matrix product."""

from typing import Any

import jax
import jax.numpy as jnp
from aqt.jax.v2 import config

from jax_doctor.calls import INPUTS, expect_close

NEEDS = ("aqt.jax.v2.config",)


def int8_product() -> None:
    dot_general = config.dot_general_make(8, 8)

    def product(inputs: Any) -> Any:
        return dot_general(inputs, jnp.asarray(INPUTS), (((1,), (1,)), ((), ())), None)

    expect_close(jax.jit(product)(INPUTS), INPUTS @ INPUTS.T, tolerance=0.05)
    jax.eval_shape(jax.vmap(jax.grad(lambda inputs: product(inputs).sum())), INPUTS[None])
