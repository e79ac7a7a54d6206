"""Collecting metrics."""

import jax
import jax.numpy as jnp
from clu import metrics, parameter_overview

from jax_doctor.calls import INPUTS, expect, expect_close

NEEDS = ("clu.parameter_overview",)


def collection() -> None:
    kinds = metrics.Collection.create(loss=metrics.Average.from_output("loss"))
    batch = jax.jit(lambda loss: kinds.single_from_model_output(loss=loss))
    expect_close(batch(INPUTS[0]).merge(batch(INPUTS[1])).compute()["loss"], INPUTS[:2].mean(), "the mean")


def overview() -> None:
    table = parameter_overview.get_parameter_overview({"kernel": jnp.asarray(INPUTS)})
    expect(str(INPUTS.size) in table, f"the overview lacks the parameter count: {table}")
