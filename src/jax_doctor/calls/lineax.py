"""Solving a linear system."""

from typing import Any

import jax
import jax.numpy as jnp
import lineax as lx
import numpy as np

from jax_doctor.calls import INPUTS, expect_close, transforms

NEEDS = ("lineax",)
_MATRIX = INPUTS.T @ INPUTS


def direct() -> None:
    def solve(scale: Any) -> Any:
        return lx.linear_solve(lx.MatrixLinearOperator(scale * _MATRIX), jnp.asarray(_MATRIX[0])).value

    transforms(solve, np.eye(8)[0])


def matrix_free() -> None:
    def solve(vector: Any) -> Any:
        shape = jax.ShapeDtypeStruct(vector.shape, vector.dtype)
        operator = lx.FunctionLinearOperator(lambda x: _MATRIX @ x, shape, lx.positive_semidefinite_tag)
        return lx.linear_solve(operator, vector, lx.CG(1e-3, 1e-3)).value

    expect_close(jax.jit(solve)(_MATRIX[0]), np.eye(8)[0])
