"""Filtering state space models."""

from typing import Any

import jax
import jax.numpy as jnp
from dynamax.hidden_markov_model import hmm_smoother
from dynamax.linear_gaussian_ssm import LinearGaussianSSM

from jax_doctor.calls import key, transforms

NEEDS = ("dynamax",)


def hidden_markov_model() -> None:
    def likelihood(scale: Any) -> Any:
        return hmm_smoother(
            jnp.full(2, 0.5), jnp.full((2, 2), 0.5), -scale * jnp.ones((3, 2))
        ).marginal_loglik

    transforms(likelihood, -3)


def kalman_filter() -> None:
    model = LinearGaussianSSM(2, 1)
    params, _ = model.initialize(key())
    emissions = jax.jit(lambda seed: model.sample(params, seed, 4)[1])(key())
    transforms(
        lambda scale: model.filter(params, scale * emissions).filtered_means, vmap=False, forward=False
    )
