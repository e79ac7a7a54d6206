"""Asserting inside jit."""

from typing import Any

import chex
import jax

from jax_doctor.calls import INPUTS, expect_close

NEEDS = ("chex",)


def assertions() -> None:
    def double(values: Any) -> Any:
        chex.assert_shape(values, INPUTS.shape)
        chex.assert_type(values, float)
        return {"twice": 2 * values}

    chex.assert_trees_all_close(jax.jit(chex.assert_max_traces(double, n=1))(INPUTS), {"twice": 2 * INPUTS})


def dataclass() -> None:
    state = chex.dataclass(type("State", (), {"__annotations__": {"weights": Any}}))(weights=INPUTS)
    negated = jax.jit(lambda state: state.replace(weights=-state.weights))(state)
    expect_close(negated.weights, -INPUTS)
