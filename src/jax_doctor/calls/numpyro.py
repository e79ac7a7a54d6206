"""Inference with NUTS and SVI."""

from typing import Any

import jax
import numpy as np
import numpyro
from numpyro import distributions, infer
from numpyro.infer import autoguide, util

from jax_doctor.calls import expect_close, key, transforms

NEEDS = ("numpyro",)


def _model(observed: Any = None) -> None:
    mean = numpyro.sample("mean", distributions.Normal(0, 1))
    with numpyro.plate("data", 15):
        numpyro.sample("observed", distributions.Normal(mean, 1), obs=observed)


def log_density() -> None:
    transforms(
        lambda mean: util.log_density(_model, (np.zeros(15),), {}, {"mean": mean})[0],
        -8 * (1 + np.log(2 * np.pi)),
    )


def nuts() -> None:
    mcmc = infer.MCMC(infer.NUTS(_model), num_warmup=100, num_samples=200, progress_bar=False)
    mcmc.run(key(), np.full(15, 2.0))
    expect_close(mcmc.get_samples()["mean"].mean(), 30 / 16, "the posterior mean", 0.15)
    jax.eval_shape(lambda seed: infer.Predictive(_model, mcmc.get_samples())(seed), key())


def variational() -> None:
    svi = infer.SVI(_model, autoguide.AutoNormal(_model), numpyro.optim.Adam(0.05), infer.Trace_ELBO())
    result = svi.run(key(), 300, np.full(15, 2.0), progress_bar=False)
    expect_close(result.params["mean_auto_loc"], 30 / 16, "the posterior mean", 0.25)
