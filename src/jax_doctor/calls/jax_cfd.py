"""Stepping a fluid."""

from typing import Any

from jax_cfd import base as cfd

from jax_doctor.calls import transforms

NEEDS = ("jax_cfd.base",)


def navier_stokes() -> None:
    grid = cfd.grids.Grid((8, 8), domain=((0, 1), (0, 1)))
    step = cfd.equations.semi_implicit_navier_stokes(density=1.0, viscosity=0.01, dt=0.01, grid=grid)

    def uniform_flow(speed: Any) -> Any:
        parts = (lambda x, y: speed + 0 * x, lambda x, y: 0 * y)
        return step(cfd.initial_conditions.initial_velocity_field(parts, grid))[0].data

    transforms(uniform_flow, 1, forward=False, reverse=False)
