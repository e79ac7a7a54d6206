"""Quantising a model."""

from __future__ import annotations

from typing import Any

import jax
import qwix
from flax import linen

from jax_doctor.calls import INPUTS, expect_close, loss_of

NEEDS = ("qwix", "flax.linen")


def quantised_training() -> None:
    class Model(linen.Module):  # type: ignore[misc]
        def setup(self) -> None:
            self.dense = linen.Dense(2, use_bias=False)

        def __call__(self, inputs: Any) -> Any:
            return self.dense(inputs)

    rule = qwix.QuantizationRule(weight_qtype="int8", act_qtype="int8")
    model = qwix.quantize_model(Model(), qwix.QtProvider([rule]))
    params = {"params": {"dense": {"kernel": INPUTS[:2].T}}}
    expect_close(jax.jit(model.apply)(params, INPUTS), INPUTS @ INPUTS[:2].T, tolerance=0.05)
    jax.eval_shape(jax.grad(lambda params: loss_of(model.apply(params, INPUTS))), params)
