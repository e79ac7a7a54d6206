"""Conditioning a Gaussian process."""

from typing import Any

import gpjax as gpx
import jax
import jax.numpy as jnp
import numpy as np

from jax_doctor.calls import transforms

NEEDS = ("gpjax",)


def regression() -> None:
    jax.config.update("jax_enable_x64", True)  # GPJax asks for it.
    times = jnp.arange(5.0)[:, None]
    prior = gpx.gps.Prior(mean_function=gpx.mean_functions.Zero(), kernel=gpx.kernels.RBF())
    posterior = prior * gpx.likelihoods.Gaussian(num_datapoints=5, obs_stddev=0.01)

    def predict(scale: Any) -> Any:
        mean = posterior.predict(times, train_data=gpx.Dataset(X=times, y=scale * jnp.sin(times))).mean
        return mean() if callable(mean) else mean  # It is a property from GPJax 0.11.

    transforms(predict, np.sin(times[:, 0]))
