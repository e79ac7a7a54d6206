"""A one-block transformer language model with Adam, in plain jax, on a data x fsdp x tensor mesh."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

BATCH, LENGTH, VOCABULARY, WIDTH, HEADS = 32, 16, 64, 32, 4
_LEARNING_RATE = 0.01
_WEIGHTS = {
    "embed": ((VOCABULARY, WIDTH), ("tensor", "fsdp")),
    "query": ((WIDTH, WIDTH), ("fsdp", "tensor")),
    "key": ((WIDTH, WIDTH), ("fsdp", "tensor")),
    "value": ((WIDTH, WIDTH), ("fsdp", "tensor")),
    "mix": ((WIDTH, WIDTH), ("tensor", "fsdp")),
    "up": ((WIDTH, 4 * WIDTH), ("fsdp", "tensor")),
    "down": ((4 * WIDTH, WIDTH), ("tensor", "fsdp")),
}


def make_mesh(devices: Sequence[Any], shape: Sequence[int] | None = None) -> Any:
    """By default the largest mesh, up to 2x2x2, that the devices fill."""
    shape = shape or [2 if len(devices) >= needed else 1 for needed in (8, 4, 2)]
    return Mesh(np.array(devices[: np.prod(shape)]).reshape(shape), ("data", "fsdp", "tensor"))


def shardings(mesh: Any) -> tuple[Any, Any]:
    """The shardings of the state and of the batch."""
    weights = {name: NamedSharding(mesh, PartitionSpec(*axes)) for name, (_, axes) in _WEIGHTS.items()}
    count = NamedSharding(mesh, PartitionSpec())
    state = {"weights": weights, "mean": weights, "variance": weights, "count": count}
    return state, NamedSharding(mesh, PartitionSpec(("data", "fsdp")))


def initial_values() -> tuple[Any, Any]:
    """The state, and a batch of token sequences that count upwards. The same in every process."""
    random = np.random.default_rng(0)
    weights = {name: random.normal(0, 0.1, shape).astype(np.float32) for name, (shape, _) in _WEIGHTS.items()}
    zeros = {name: np.zeros_like(weight) for name, weight in weights.items()}
    state = {"weights": weights, "mean": zeros, "variance": zeros, "count": np.zeros((), np.float32)}
    tokens = (random.integers(VOCABULARY, size=(BATCH, 1)) + np.arange(LENGTH + 1)) % VOCABULARY
    return state, tokens.astype(np.int32)


def place_initial_values(mesh: Any) -> Any:
    """`initial_values` on the mesh, in the way that also works when the mesh spans processes."""

    def place(value: Any, sharding: Any) -> Any:
        return jax.make_array_from_callback(value.shape, sharding, lambda index: value[index])

    return jax.tree.map(place, initial_values(), shardings(mesh))


def _normalise(x: Any) -> Any:
    return x * jax.lax.rsqrt(jnp.mean(x * x, axis=-1, keepdims=True) + 1e-6)


def loss(weights: Any, tokens: Any) -> Any:
    x = jax.nn.one_hot(tokens[:, :-1], VOCABULARY, dtype=jnp.float32) @ weights["embed"]
    query, key, value = (
        (_normalise(x) @ weights[name]).reshape(*x.shape[:2], HEADS, -1) for name in ("query", "key", "value")
    )
    scores = jnp.einsum("bqhd,bkhd->bhqk", query, key) * (WIDTH // HEADS) ** -0.5
    attention = jax.nn.softmax(jnp.where(np.tri(LENGTH, dtype=bool), scores, -1e9))
    x += jnp.einsum("bhqk,bkhd->bqhd", attention, value).reshape(x.shape) @ weights["mix"]
    x += jax.nn.gelu(_normalise(x) @ weights["up"]) @ weights["down"]
    predicted = jax.nn.log_softmax(_normalise(x) @ weights["embed"].T)
    return -jnp.mean(jnp.sum(predicted * jax.nn.one_hot(tokens[:, 1:], VOCABULARY, dtype=jnp.float32), -1))


def _adam_step(state: Any, tokens: Any) -> tuple[Any, Any]:
    value, gradients = jax.value_and_grad(loss)(state["weights"], tokens)
    count = state["count"] + 1
    mean = jax.tree.map(lambda old, new: 0.9 * old + 0.1 * new, state["mean"], gradients)
    variance = jax.tree.map(lambda old, new: 0.99 * old + 0.01 * new * new, state["variance"], gradients)
    rate = _LEARNING_RATE * jnp.sqrt(1 - 0.99**count) / (1 - 0.9**count)
    weights = jax.tree.map(
        lambda w, m, v: w - rate * m / (jnp.sqrt(v) + 1e-6), state["weights"], mean, variance
    )
    return {"weights": weights, "mean": mean, "variance": variance, "count": count}, value


def jitted_step(mesh: Any) -> Any:
    state, batch = shardings(mesh)
    return jax.jit(
        _adam_step, in_shardings=(state, batch), out_shardings=(state, state["count"]), donate_argnums=0
    )


def abstract_step(devices: Sequence[Any]) -> tuple[Any, Any]:
    """The step and its arguments' shapes: the contract of `jax-doctor memory --step`."""
    shapes = jax.tree.map(lambda value: jax.ShapeDtypeStruct(value.shape, value.dtype), initial_values())
    return jitted_step(make_mesh(devices)), shapes
