"""Showing the progress of a scan."""

import jax
import jax.numpy as jnp
import jax_tqdm

from jax_doctor.calls import expect_close

NEEDS = ("jax_tqdm",)


def scan() -> None:
    step = jax_tqdm.scan_tqdm(4)(lambda total, index: (total + index, None))
    expect_close(jax.lax.scan(step, 0, jnp.arange(4))[0], 6)
