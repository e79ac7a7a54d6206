"""Sampling a distribution."""

from typing import Any

import jax
import jax.numpy as jnp
from tensorflow_probability.substrates import jax as tfp

from jax_doctor.calls import key, transforms

NEEDS = ("tensorflow_probability.substrates.jax",)


def distributions_and_bijectors() -> None:
    def density(scale: Any) -> Any:
        normal = tfp.distributions.MultivariateNormalDiag(jnp.zeros(3), scale * jnp.ones(3))
        positive = tfp.distributions.TransformedDistribution(normal, tfp.bijectors.Exp())
        return positive.log_prob(positive.sample(4, seed=key()))

    transforms(density)


def hamiltonian_monte_carlo() -> None:
    def chain(seed: Any) -> Any:
        kernel = tfp.mcmc.HamiltonianMonteCarlo(tfp.distributions.Normal(0.0, 1.0).log_prob, 0.5, 2)
        return tfp.mcmc.sample_chain(4, jnp.zeros(2), kernel=kernel, trace_fn=None, seed=seed)

    jax.eval_shape(chain, key())
