"""Running a model on named arrays."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from penzai import pz

from jax_doctor.calls import INPUTS, transforms

NEEDS = ("penzai",)


def named_axes() -> None:
    def softmax(scale: Any) -> Any:
        named = pz.nx.wrap(scale * INPUTS).tag("batch", "features")
        return pz.nx.nmap(jax.nn.softmax)(named.untag("features")).tag("features").unwrap("batch", "features")

    transforms(softmax, jax.nn.softmax(INPUTS))


def selectors() -> None:
    model = pz.nn.Sequential([pz.nn.Elementwise(jnp.sin)])
    patched = pz.select(model).at_instances_of(pz.nn.Elementwise).insert_after(pz.nn.Elementwise(jnp.exp))
    transforms(lambda scale: patched(pz.nx.wrap(scale)).unwrap(), np.exp(np.sin(1)))
