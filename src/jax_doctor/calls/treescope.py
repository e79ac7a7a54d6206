"""Rendering a tree of arrays."""

import jax.numpy as jnp
import treescope

from jax_doctor.calls import INPUTS, expect

NEEDS = ("treescope",)


def render() -> None:
    text = treescope.render_to_text({"weights": jnp.asarray(INPUTS[0, :2])})
    expect("weights" in text and "<RENDERING ERROR" not in text, f"the tree is shown as {text}")
