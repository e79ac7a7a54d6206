"""Composing rigid transformations."""

from typing import Any

import jaxlie

from jax_doctor.calls import INPUTS, transforms

NEEDS = ("jaxlie",)


def exp_and_log() -> None:
    twist = INPUTS[0, :6] / 2

    def doubled(scale: Any) -> Any:
        motion = jaxlie.SE3.exp(scale * twist)
        return (motion @ motion).log()

    transforms(doubled, 2 * twist)
