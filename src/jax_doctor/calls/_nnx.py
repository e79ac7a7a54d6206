"""The train loop that the calls of flax.nnx share."""

import inspect
from typing import Any

import optax
from flax import nnx

from jax_doctor.calls import INPUTS, expect_descent, loss_of


def expect_training(model: Any) -> None:
    takes_model = "model" in inspect.signature(nnx.Optimizer.update).parameters  # From flax 0.11.
    optimiser = nnx.Optimizer(model, optax.adam(0.01), **({"wrt": nnx.Param} if takes_model else {}))

    def update(model: Any, optimiser: Any) -> Any:
        loss, gradients = nnx.value_and_grad(lambda model: loss_of(model(INPUTS)))(model)
        optimiser.update(*([model] if takes_model else []), gradients)
        return loss

    jitted = nnx.jit(update)
    expect_descent(lambda state: (state, jitted(*state)), (model, optimiser))
