"""Solving a linear system.

These modules import SciPy late, and on the CPU jaxlib borrows SciPy's LAPACK.
"""

import jax
from jax.scipy import linalg, stats

from jax_doctor.calls import INPUTS, transforms

NEEDS = ("jax.scipy",)


def solve() -> None:
    matrix, solution = INPUTS.T @ INPUTS, INPUTS[0]
    product = matrix @ solution
    transforms(lambda scale: linalg.cho_solve(linalg.cho_factor(matrix), scale * product), solution)
    jax.eval_shape(stats.norm.logcdf, solution)
