"""Rearranging jax arrays."""

from typing import Any

import einops

from jax_doctor.calls import INPUTS, transforms

NEEDS = ("einops",)
BRIDGE = True


def rearrange_and_reduce() -> None:
    def pool(scale: Any) -> Any:
        pairs = einops.rearrange(scale * INPUTS, "rows (columns two) -> two rows columns", two=2)
        return einops.reduce(einops.repeat(pairs, "two r c -> two r c 3"), "two r c three -> r", "mean")

    transforms(pool, INPUTS.mean(1))
