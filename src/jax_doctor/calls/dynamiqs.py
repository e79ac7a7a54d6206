"""Solving a master equation."""

from typing import Any

import dynamiqs as dq
import jax.numpy as jnp
import numpy as np

from jax_doctor.calls import transforms

NEEDS = ("dynamiqs",)


def photon_loss() -> None:
    def photons(rate: Any) -> Any:
        number, jumps = dq.number(2), [jnp.sqrt(rate) * dq.destroy(2)]
        result = dq.mesolve(number, jumps, dq.fock(2, 1), jnp.array([0.0, 1.0]), exp_ops=[number])
        return result.expects[0, -1].real

    transforms(photons, np.exp(-1), vmap=False, forward=False)
