"""Probes that train the built-in model. They return numbers, and the checks judge them."""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jax_doctor.probes import backend, jax_internals, model

_STEPS = 5
_MICROBATCHES = 4


def _train(mesh: Any) -> dict[str, Any]:
    state, tokens = model.place_initial_values(mesh)
    step = model.jitted_step(mesh)
    losses = []
    # Accelerators multiply at reduced precision unless told otherwise.
    with jax.default_matmul_precision("float32"):
        for _ in range(_STEPS):
            state, loss = step(state, tokens)
            losses.append(float(loss.addressable_data(0)))
    return {"losses": losses, "mesh": "x".join(map(str, mesh.devices.shape))}


def train(limit: int) -> dict[str, Any]:
    """Trains on at most `limit` of the default backend's local devices."""
    return _train(model.make_mesh(jax.local_devices()[:limit]))


def train_as_process(address: str, processes: int, rank: int, shape: list[int]) -> dict[str, Any]:
    jax_internals.use_gloo()
    backend.join_cluster(address, processes, rank)
    run = _train(model.make_mesh(jax.devices(), shape))
    jax.distributed.shutdown()
    return run


def _accumulate_gradients(weights: Any, tokens: Any) -> Any:
    def add(total: Any, microbatch: Any) -> tuple[Any, None]:
        gradients = jax.grad(jax.checkpoint(model.loss))(weights, microbatch)
        return jax.tree.map(lambda old, new: old + new / _MICROBATCHES, total, gradients), None

    microbatches = tokens.reshape(_MICROBATCHES, -1, tokens.shape[-1])
    return jax.lax.scan(add, jax.tree.map(jnp.zeros_like, weights), microbatches)[0]


def accumulation_errors() -> dict[int, float]:
    """By device count, how far accumulated and rematerialised gradients are from the full batch's."""
    state, tokens = model.initial_values()
    expected = jax.jit(jax.grad(model.loss))(state["weights"], tokens)
    errors = {}
    for count in (1, jax.device_count()):
        state, tokens = model.place_initial_values(model.make_mesh(jax.devices()[:count]))
        found = jax.jit(_accumulate_gradients)(state["weights"], tokens)
        errors[count] = float(np.max([_relative_error(found[name], expected[name]) for name in expected]))
    return errors


def cholesky_error() -> float:
    """How far the default backend's Cholesky factor is from NumPy's. On a GPU this calls cuSOLVER."""
    root = np.random.default_rng(0).normal(size=(64, 64))
    matrix = (root @ root.T + 64 * np.eye(64)).astype(np.float32)
    with jax.default_matmul_precision("float32"):
        return _relative_error(jnp.linalg.cholesky(matrix), np.linalg.cholesky(matrix))


def _relative_error(found: Any, expected: Any) -> float:
    found, expected = np.asarray(found), np.asarray(expected)
    return float(np.abs(found - expected).max() / np.abs(expected).max())
