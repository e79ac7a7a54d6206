"""Sampling a distribution."""

from typing import Any

import distrax
import jax
import jax.numpy as jnp
import numpy as np

from jax_doctor.calls import expect_close, key, transforms

NEEDS = ("distrax",)


def normalising_flow() -> None:
    def density(scale: Any) -> Any:
        flow = distrax.Transformed(
            distrax.Normal(0.0, scale), distrax.Chain([distrax.Tanh(), distrax.ScalarAffine(1.0, 2.0)])
        )
        return flow.sample_and_log_prob(seed=key(), sample_shape=2)[1]

    transforms(density)


def divergence() -> None:
    def from_standard(scale: Any) -> Any:
        standard = distrax.MultivariateNormalDiag(jnp.zeros(2), jnp.ones(2))
        return distrax.MultivariateNormalDiag(scale * jnp.ones(2), jnp.ones(2)).kl_divergence(standard)

    transforms(from_standard, 1)
    expect_close(jax.jit(lambda logits: distrax.Categorical(logits).entropy())(np.zeros(4)), np.log(4))
