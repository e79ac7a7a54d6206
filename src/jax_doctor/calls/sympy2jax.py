"""Turning a SymPy expression into a module."""

import numpy as np
import sympy
import sympy2jax

from jax_doctor.calls import transforms

NEEDS = ("sympy2jax", "sympy")


def symbolic_module() -> None:
    module = sympy2jax.SymbolicModule(2.0 * sympy.cos(sympy.Symbol("angle")))
    transforms(lambda angle: module(angle=angle), 2 * np.cos(1))
