"""Reading a batch."""

from typing import Any

import grain.python as grain
import jax.numpy as jnp

from jax_doctor.calls import INPUTS, expect

NEEDS = ("grain.python",)


def _expect_rows(batch: Any) -> None:
    rows = jnp.asarray(batch).tolist()
    expect(sorted(rows) == sorted(INPUTS[:8].tolist()), "the batch does not hold the source's rows")


def dataset() -> None:
    if not hasattr(grain, "MapDataset"):  # It is new in grain 0.2.
        return
    rows = grain.MapDataset.source(range(8)).shuffle(seed=0).map(lambda index: {"x": INPUTS[index]})
    _expect_rows(next(iter(rows.batch(8).to_iter_dataset()))["x"])


def data_loader() -> None:
    sampler = grain.IndexSampler(8, grain.NoSharding(), shuffle=True, num_epochs=1, seed=0)
    loader = grain.DataLoader(data_source=list(INPUTS[:8]), sampler=sampler, operations=[grain.Batch(8)])
    _expect_rows(next(iter(loader)))
