"""An optimiser update."""

from typing import Any

import jax
import numpy as np
import optax

from jax_doctor.calls import INPUTS, expect_descent, loss_of, transforms

NEEDS = ("optax",)
_WEIGHTS = {"bias": INPUTS}


def _adamw() -> Any:
    return optax.chain(optax.clip_by_global_norm(1.0), optax.adamw(optax.cosine_decay_schedule(0.05, 100)))


def train() -> None:
    optimiser = _adamw()

    def step(state: Any) -> tuple[Any, Any]:
        weights, moments = state
        loss, gradients = jax.value_and_grad(lambda tree: loss_of(tree["bias"]))(weights)
        updates, moments = optimiser.update(gradients, moments, weights)
        return (optax.apply_updates(weights, updates), moments), loss

    expect_descent(jax.jit(step), (_WEIGHTS, jax.jit(optimiser.init)(_WEIGHTS)))


def other_optimisers() -> None:
    # Tracing runs a library's Python, where the mismatches are, and costs no compilation.
    for other in (
        optax.adafactor(0.1),
        optax.sgd(optax.warmup_cosine_decay_schedule(0, 0.1, 2, 10), momentum=0.9),
        optax.MultiSteps(_adamw(), 2),
        optax.apply_if_finite(_adamw(), 2),
        optax.inject_hyperparams(optax.lion)(learning_rate=0.1),
        optax.multi_transform({"all": _adamw()}, {"bias": "all"}),
    ):
        jax.eval_shape(lambda tree, other=other: other.update(tree, other.init(tree), tree), _WEIGHTS)


def losses() -> None:
    labels = np.zeros(len(INPUTS), np.int32)
    transforms(lambda scale: optax.softmax_cross_entropy_with_integer_labels(scale * INPUTS, labels))
