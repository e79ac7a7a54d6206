"""Simulating particles."""

import jax
import jax.numpy as jnp
import numpy as np
from jax_md import energy, simulate, space

from jax_doctor.calls import expect, expect_close, key, transforms

NEEDS = ("jax_md",)
_PAIR = np.array([[1.0, 1.0], [1.5, 1.0]], np.float32)


def energies_and_dynamics() -> None:
    displacement, shift = space.periodic(5.0)
    potential = energy.soft_sphere_pair(displacement)
    transforms(lambda scale: potential(scale * _PAIR), 0.125)
    start, step = simulate.nve(potential, shift, 0.1)
    moved = jax.jit(lambda pair: step(start(key(), pair, kT=0.0)).position)(_PAIR)
    expect(moved[1, 0] - moved[0, 0] > 0.5, f"overlapping spheres do not repel: {moved}")


def neighbour_lists() -> None:
    lists, potential = energy.soft_sphere_neighbor_list(space.periodic(5.0)[0], 5.0, disable_cell_list=True)
    neighbours = lists.allocate(jnp.asarray(_PAIR))
    expect_close(jax.jit(lambda pair: potential(pair, neighbor=neighbours.update(pair)))(_PAIR), 0.125)
