"""Computing in mixed precision."""

import jax
import jax.numpy as jnp
import jmp

from jax_doctor.calls import INPUTS, expect_close, transforms

NEEDS = ("jmp",)


def policy() -> None:
    half = jmp.get_policy("params=float32,compute=float16,output=float32")
    transforms(lambda scale: half.cast_to_output(half.cast_to_compute(INPUTS)) * scale, INPUTS)


def loss_scale() -> None:
    scale = jmp.DynamicLossScale(jnp.float32(4))
    adjusted = jax.jit(lambda scale: scale.adjust(jmp.all_finite([jnp.inf * INPUTS])))(scale)
    expect_close(adjusted.loss_scale, 2, "the scale after an overflow")
