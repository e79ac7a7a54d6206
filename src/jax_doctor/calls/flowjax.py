"""Evaluating a normalising flow."""

import jax
import jax.numpy as jnp
from flowjax import distributions, flows

from jax_doctor.calls import INPUTS, expect_close, transforms

NEEDS = ("flowjax",)


def autoregressive_flow() -> None:
    base = distributions.Normal(jnp.zeros(2))
    flow = flows.masked_autoregressive_flow(
        jax.random.key(0), base_dist=base, flow_layers=1, nn_width=4, nn_activation=jnp.tanh
    )
    transforms(lambda scale: flow.log_prob(scale * INPUTS[0, :2]))
    draw = jax.jit(lambda seed: flow.sample_and_log_prob(seed))
    try:
        sample, density = draw(jax.random.key(0))
    except TypeError:  # Older releases take only raw keys, and newer ones only typed keys.
        sample, density = draw(jax.random.PRNGKey(0))
    expect_close(jax.jit(lambda sample: flow.log_prob(sample))(sample), density, "a sample's density")
