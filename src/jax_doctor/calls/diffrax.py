"""Solving differential equations."""

from typing import Any

import diffrax
import jax
import jax.numpy as jnp
import numpy as np

from jax_doctor.calls import key, transforms

NEEDS = ("diffrax",)


def _decay(rate: Any, solver: Any, **options: Any) -> Any:
    term = diffrax.ODETerm(lambda time, value, rate: -rate * value)
    return diffrax.diffeqsolve(term, solver, 0.0, 1.0, 0.05, jnp.ones(2), rate, **options).ys[-1]


def adaptive_steps() -> None:
    options = {
        "stepsize_controller": diffrax.PIDController(1e-5, 1e-5),
        "saveat": diffrax.SaveAt(ts=[0.5, 1.0]),
    }
    # The default adjoint has no forward mode.
    transforms(lambda rate: _decay(rate, diffrax.Tsit5(), **options), np.exp(-1), forward=False)


def forward_mode() -> None:
    adjoint = getattr(diffrax, "ForwardMode", diffrax.DirectAdjoint)()  # ForwardMode is new in 0.6.1.
    transforms(
        lambda rate: _decay(rate, diffrax.Heun(), adjoint=adjoint), np.exp(-1), vmap=False, reverse=False
    )


def stiff() -> None:
    controller = diffrax.PIDController(1e-3, 1e-3)
    jax.eval_shape(lambda rate: _decay(rate, diffrax.Kvaerno3(), stepsize_controller=controller), 1.0)


def stochastic() -> None:
    def solve(seed: Any) -> Any:
        noise = diffrax.ControlTerm(lambda *_: 0.1, diffrax.VirtualBrownianTree(0, 1, 0.01, (), seed))
        terms = diffrax.MultiTerm(diffrax.ODETerm(lambda time, value, _: -value), noise)
        return diffrax.diffeqsolve(terms, diffrax.Euler(), 0.0, 1.0, 0.1, 1.0).ys

    jax.eval_shape(solve, key())
