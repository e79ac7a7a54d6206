"""Computing with named tensors."""

from typing import Any

import haliax as hax

from jax_doctor.calls import INPUTS, key, transforms

NEEDS = ("haliax",)


def linear_layer() -> None:
    rows, columns, outputs = hax.Axis("rows", 16), hax.Axis("columns", 8), hax.Axis("outputs", 2)
    layer = hax.nn.Linear.init(columns, outputs, key=key())

    def shares(scale: Any) -> Any:
        return hax.nn.softmax(
            hax.named_jit(layer)(hax.named(scale * INPUTS, (rows, columns))), axis=outputs
        ).array

    transforms(shares)
