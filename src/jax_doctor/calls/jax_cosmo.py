"""Computing cosmological distances and a power spectrum."""

from typing import Any

import jax
import jax.numpy as jnp
import jax_cosmo as jc
import numpy as np

from jax_doctor.calls import transforms

NEEDS = ("jax_cosmo",)


def distances() -> None:
    def gigaparsecs(scale: Any) -> Any:
        cosmology = jc.Planck15(Omega_c=0.2589 * scale)
        return jc.background.radial_comoving_distance(cosmology, jnp.array([0.5])) / 1000

    transforms(gigaparsecs, 2.3)


def power_spectrum() -> None:
    jax.eval_shape(lambda waves: jc.power.nonlinear_matter_power(jc.Planck15(), waves), np.ones(2))
