"""Small programs of kinds that XLA has compiled wrongly. Each returns jax's result and NumPy's, in float64.

Shapes matter: the compiler picks its kernels and fusions by them.
"""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

# Relative to the value plus the mean value. Rounding in float32 stays below 1e-5, and the faults are near 1.
_TOLERANCE = 1e-3
Pair = tuple[Any, Any]


def count_wrong(program: str) -> tuple[int, int]:
    """How many of the program's values are wrong on the default backend, and how many there are."""
    # Otherwise a GPU multiplies in TF32 and a TPU in bfloat16.
    with jax.default_matmul_precision("float32"):
        found, expected = (np.asarray(each, np.float64) for each in globals()[program]())
    if found.shape != expected.shape:
        return expected.size, expected.size
    finite = np.abs(expected[np.isfinite(expected)])
    typical = finite.mean() if finite.size else 0
    right = np.isclose(found, expected, rtol=_TOLERANCE, atol=_TOLERANCE * typical, equal_nan=True)
    return int((~right).sum()), expected.size


def _normal(*shape: int) -> Any:
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def _f64(values: Any) -> Any:
    return values.astype(np.float64)


def _sharding(*axes: str | tuple[str, ...] | None) -> NamedSharding:
    """On a mesh of 4 x 2 devices, or as much of it as there are devices for."""
    devices = jax.local_devices()
    count = max(size for size in (1, 2, 4, 8) if size <= len(devices))
    mesh = Mesh(np.array(devices[:count]).reshape(-1, min(count, 2)), ("outer", "inner"))
    return NamedSharding(mesh, PartitionSpec(*axes))


def squared_lengths() -> Pair:
    """The fault is in the rows after the first 32768, and only in batches of less than 50000."""
    points, basis = _normal(36_000, 3), _normal(3, 3)
    lengths = jax.vmap(lambda basis, point: jnp.square(basis @ point).sum(), (None, 0))
    return jax.jit(lengths)(basis, points), np.square(_f64(points) @ _f64(basis).T).sum(axis=1)


def _mean_gradient(curvature: Any) -> Pair:
    """A skew-symmetric curvature adds nothing to it. Every term is exact, in any order of summing."""
    slope = np.array([2, -1, 4], np.float32)

    def loss(centre: Any, points: Any) -> Any:
        return jax.vmap(lambda offset: offset @ slope + offset @ curvature @ offset)(points - centre).mean()

    # Half as many points are compiled correctly.
    return jax.jit(jax.grad(loss))(np.zeros(3, np.float32), np.ones((2**20, 3), np.float32)), -slope


def product_plus_row() -> Pair:
    return _mean_gradient(np.array([[0, 1, 0], [-1, 0, 0], [0, 0, 0]], np.float32))


def sharded_running_sum() -> Pair:
    counts = np.arange(8 * 1024, dtype=np.int32).reshape(8, -1) % 3

    def add_up(counts: Any) -> Any:
        return lax.with_sharding_constraint(counts, _sharding("outer", "inner")).cumsum(axis=1)

    found = jax.jit(add_up, in_shardings=_sharding(), out_shardings=_sharding())(counts)
    return found, counts.cumsum(axis=1)


def sharded_largest() -> Pair:
    scores = _normal(2, 8192)
    largest = jax.jit(
        lambda scores: lax.top_k(scores, 1)[0], in_shardings=_sharding(None, ("outer", "inner"))
    )
    return largest(scores), scores.max(axis=1, keepdims=True)


def constant_mask_count() -> Pair:
    mask = jax.device_put(np.ones(48, bool))
    return jax.jit(lambda: mask.sum())(), 48


def scaled_layer() -> Pair:
    inputs, weights, bias = _normal(100, 15), _normal(32, 15), 50 * _normal(32)
    layer = jax.vmap(lambda row, weights, bias: 0.125 * (weights @ row + bias), (0, None, None))
    return jax.jit(layer)(inputs, weights, bias), 0.125 * (_f64(inputs) @ _f64(weights).T + bias)


def euler_steps() -> Pair:
    start, first, second, bias = _normal(8, 2), _normal(2, 32) / 4, _normal(32, 2) / 4, 3 * _normal(2)

    def advance(state: Any, _: None) -> Pair:
        return state + (jnp.maximum(state @ first, 0) @ second + bias) / 16, None

    expected = _f64(start)
    for _ in range(16):
        expected = expected + (np.maximum(expected @ first, 0) @ second + bias) / 16
    return lax.scan(advance, start, None, length=16)[0], expected


def masked_norm() -> Pair:
    def normalise(library: Any, rows: Any, extra: Any, head: Any, tail: Any) -> Any:
        scale = library.sqrt((rows * rows).mean(axis=1, keepdims=True) + 1e-6)
        kept = library.where(library.concatenate([head, tail])[:, None], rows / scale, 0)
        return library.concatenate([kept, extra])

    rows, *rest = _normal(60, 256), _normal(4, 256), _normal(12) > 0, _normal(48) > 0
    return jax.jit(normalise, static_argnums=0)(jnp, rows, *rest), normalise(np, _f64(rows), *rest)


def ordered_pairs() -> Pair:
    digits = np.indices((3, 3, 3, 3), np.int32).reshape(4, -1)
    found = jax.jit(lambda a, b, c, d: (a < c) | ((a == c) & (b <= d)))(*digits)
    return found, [(a, b) <= (c, d) for a, b, c, d in digits.T]


def row_rolled_in_place() -> Pair:
    rows = _normal(2, 128)
    found = jax.jit(lambda rows: rows.at[0].set(jnp.roll(rows[0], 7)))(rows)
    return found, [np.roll(rows[0], 7), rows[1]]


def product_with_zeros() -> Pair:
    return _mean_gradient(np.zeros((3, 3), np.float32))


def constant_gather() -> Pair:
    table, columns = np.arange(15, dtype=np.int32).reshape(3, 5), np.array([4, 0, 2, 1])
    return jax.jit(lambda: jnp.asarray(table)[:, jnp.asarray(columns)] + 1)(), table[:, columns] + 1


def constant_nan() -> Pair:
    return jax.jit(lambda values: jnp.exp(values * np.nan))(_normal(64)), np.full(64, np.nan)


def sharded_concatenation() -> Pair:
    parts = _normal(4), _normal(20)
    return jnp.concatenate(jax.device_put(parts, _sharding("outer"))), np.concatenate(parts)


def dilated_pooling() -> Pair:
    image, expected = _normal(96, 128), np.full((48, 255), -np.inf)
    expected[:, ::2] = np.maximum(image[::2], image[1::2])

    def pool(image: Any) -> Any:
        return lax.reduce_window(image, -np.inf, lax.max, (2, 1), (2, 1), [(0, 0)] * 2, base_dilation=(1, 2))

    return jax.jit(pool)(image), expected


def sharded_slice_past_end() -> Pair:
    rows, columns = _normal(2, 16), _sharding(None, "inner")
    read = jax.jit(
        lambda rows, start: lax.dynamic_slice_in_dim(rows, start, 12, axis=1),
        in_shardings=(columns, _sharding()),
        out_shardings=columns,
    )
    return read(rows, np.int32(15)), rows[:, -12:]


def sharded_update_past_end() -> Pair:
    rows, column, columns = _normal(2, 4), _normal(2, 1), _sharding(None, "inner")
    write = jax.jit(
        lambda rows, start: lax.dynamic_update_slice_in_dim(rows, column, start, axis=1),
        in_shardings=(columns, _sharding()),
        out_shardings=columns,
    )
    return write(rows, np.int32(4)), np.hstack([rows[:, :-1], column])
