"""Integrating adaptively."""

from typing import Any

import jax.numpy as jnp
import numpy as np
import quadax

from jax_doctor.calls import transforms

NEEDS = ("quadax",)


def gauss_kronrod() -> None:
    def integral(rate: Any) -> Any:
        return quadax.quadgk(lambda time, rate: jnp.exp(rate * time), jnp.array([0.0, 1.0]), (rate,))[0]

    transforms(integral, np.e - 1)
