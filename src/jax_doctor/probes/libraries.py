"""Probes that use a library as a training program would. Each raises if the result is wrong."""

from __future__ import annotations

import inspect
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

_WIDTH = 8
_INPUTS = np.random.default_rng(0).normal(size=(16, _WIDTH)).astype(np.float32)


def _expect(condition: Any, otherwise: str) -> None:
    if not condition:
        raise AssertionError(otherwise)


def _loss(outputs: Any) -> Any:
    return jnp.mean((outputs - 1) ** 2)


def _expect_descent(step: Callable[[Any], tuple[Any, Any]], state: Any) -> Any:
    losses = []
    for _ in range(4):
        state, loss = step(state)
        losses.append(float(loss))
    _expect(losses[-1] < losses[0], f"the loss does not fall: {losses}")
    return state


def _mesh() -> Any:
    return Mesh(np.array(jax.devices()).reshape(2, -1), ("fsdp", "tensor"))


def jax_scipy() -> None:
    """These modules import SciPy late, and on the CPU jaxlib borrows SciPy's LAPACK."""
    from jax.scipy import linalg, stats

    matrix, solution = _INPUTS.T @ _INPUTS, _INPUTS[0]
    found = jax.jit(lambda product: linalg.cho_solve(linalg.cho_factor(matrix), product))(matrix @ solution)
    _expect(np.allclose(found, solution, atol=1e-3), f"the solution is {solution}, and jax found {found}")
    jax.eval_shape(stats.norm.logcdf, solution)


def optax_update() -> None:
    import optax

    optimiser = optax.chain(
        optax.clip_by_global_norm(1.0), optax.adamw(optax.cosine_decay_schedule(0.05, 100))
    )

    def step(state: Any) -> tuple[Any, Any]:
        weights, moments = state
        loss, gradients = jax.value_and_grad(lambda tree: _loss(tree["bias"]))(weights)
        updates, moments = optimiser.update(gradients, moments, weights)
        return (optax.apply_updates(weights, updates), moments), loss

    weights = {"bias": _INPUTS}
    _expect_descent(jax.jit(step), (weights, optimiser.init(weights)))
    # Tracing runs a library's Python, where the mismatches are, and costs no compilation.
    for other in (
        optax.adafactor(0.1),
        optax.sgd(0.1, momentum=0.9),
        optax.MultiSteps(optimiser, 2),
        optax.apply_if_finite(optimiser, 2),
        optax.inject_hyperparams(optax.lion)(learning_rate=0.1),
        optax.multi_transform({"all": optimiser}, {"bias": "all"}),
    ):
        jax.eval_shape(lambda tree, other=other: other.update(tree, other.init(tree), tree), weights)
    jax.eval_shape(optax.softmax_cross_entropy_with_integer_labels, _INPUTS, np.zeros(len(_INPUTS), np.int32))


def linen_step() -> None:
    import optax
    from flax import linen, serialization
    from flax.training.train_state import TrainState

    # The lifted transforms are the part of linen that leans most on jax's internals.
    model = linen.Sequential([linen.remat(linen.Dense)(_WIDTH), linen.LayerNorm(), linen.jit(linen.Dense)(1)])

    def step(state: Any) -> tuple[Any, Any]:
        loss, gradients = jax.value_and_grad(lambda params: _loss(model.apply(params, _INPUTS)))(state.params)
        return state.apply_gradients(grads=gradients), loss

    params = jax.jit(model.init)(jax.random.PRNGKey(0), _INPUTS)
    _expect_descent(
        jax.jit(step), TrainState.create(apply_fn=model.apply, params=params, tx=optax.adam(0.01))
    )
    recurrent = linen.RNN(linen.GRUCell(_WIDTH))
    for layer in (
        linen.SelfAttention(num_heads=2),
        linen.Conv(_WIDTH, (3,)),
        linen.BatchNorm(False),
        recurrent,
    ):
        jax.eval_shape(layer.init, jax.random.PRNGKey(0), _INPUTS[None])
    restored = serialization.from_bytes(params, serialization.to_bytes(params))
    _expect(jax.tree.all(jax.tree.map(np.array_equal, restored, params)), "serialised parameters differ")


def _train_nnx(model: Any) -> None:
    import optax
    from flax import nnx

    takes_model = "model" in inspect.signature(nnx.Optimizer.update).parameters  # From flax 0.11.
    optimiser = nnx.Optimizer(model, optax.adam(0.01), **({"wrt": nnx.Param} if takes_model else {}))

    def update(model: Any, optimiser: Any) -> Any:
        loss, gradients = nnx.value_and_grad(lambda model: _loss(model(_INPUTS)))(model)
        optimiser.update(*([model] if takes_model else []), gradients)
        return loss

    jitted = nnx.jit(update)
    _expect_descent(lambda state: (state, jitted(*state)), (model, optimiser))


def nnx_step() -> None:
    from flax import nnx

    _train_nnx(nnx.Linear(_WIDTH, _WIDTH, rngs=nnx.Rngs(0)))

    def other_layers(inputs: Any) -> Any:
        rngs = nnx.Rngs(0)
        inputs = nnx.MultiHeadAttention(2, _WIDTH, decode=False, rngs=rngs)(inputs)
        inputs = nnx.Dropout(0.1, deterministic=False)(nnx.BatchNorm(_WIDTH, rngs=rngs)(inputs), rngs=rngs)
        return nnx.remat(lambda layer, inputs: layer(inputs))(nnx.LayerNorm(_WIDTH, rngs=rngs), inputs)

    jax.eval_shape(other_layers, _INPUTS[None])


def nnx_partitioning() -> str | None:
    """Returns "metadata-order" if this flax compares a parameter's metadata in keyword order."""
    from flax import nnx

    mesh, axes = _mesh(), ("fsdp", "tensor")
    initialise = nnx.with_partitioning(nnx.initializers.lecun_normal(), axes)
    # From flax 0.12 a parameter is sharded as it is made, on the mesh that jax.set_mesh gives.
    with getattr(jax, "set_mesh", lambda mesh: mesh)(mesh):
        graph, state = nnx.split(nnx.Linear(_WIDTH, _WIDTH, kernel_init=initialise, rngs=nnx.Rngs(0)))
        model = nnx.merge(graph, jax.device_put(state, nnx.get_named_sharding(state, mesh)))
        _train_nnx(model)
    (kernel,) = (leaf for leaf in jax.tree.leaves(nnx.state(model)) if leaf.ndim == 2)
    partitioned = kernel.sharding.is_equivalent_to(NamedSharding(mesh, PartitionSpec(*axes)), 2)
    _expect(partitioned, f"the kernel lost its partitioning, and is on {kernel.sharding}")
    try:
        jax.tree.map(np.add, nnx.Param(_INPUTS, one=1, two=2), nnx.Param(_INPUTS, two=2, one=1))
    except ValueError as error:
        if "Mismatch custom node data" not in str(error):
            raise
        return "metadata-order"
    return None


def orbax_round_trip() -> None:
    import orbax.checkpoint as ocp

    saved, wanted = (NamedSharding(_mesh(), PartitionSpec(*axes)) for axes in (["fsdp"], ["tensor", "fsdp"]))
    shape = jax.ShapeDtypeStruct(_INPUTS.shape, _INPUTS.dtype, sharding=wanted)
    # The parent removes the folder: here, a failed save's threads would still be writing to it.
    with ocp.CheckpointManager(Path(tempfile.mkdtemp())) as manager:
        manager.save(1, args=ocp.args.StandardSave({"weights": jax.device_put(_INPUTS, saved)}))
        manager.wait_until_finished()
        restored = manager.restore(1, args=ocp.args.StandardRestore({"weights": shape}))["weights"]
    _expect(np.array_equal(restored, _INPUTS), "the restored array differs from the saved one")
    _expect(restored.sharding.is_equivalent_to(wanted, 2), f"the array was restored on {restored.sharding}")


def grain_batch() -> None:
    import grain.python as grain

    dataset = (
        grain.MapDataset.source(range(8)).shuffle(seed=0).map(lambda index: {"x": _INPUTS[index]}).batch(8)
    )
    batch = jnp.asarray(next(iter(dataset.to_iter_dataset()))["x"])
    _expect(
        sorted(batch.tolist()) == sorted(_INPUTS[:8].tolist()), "the batch does not hold the source's rows"
    )


def chex_assertions() -> None:
    import chex

    def double(values: Any) -> Any:
        chex.assert_shape(values, _INPUTS.shape)
        return {"twice": 2 * values}

    chex.assert_trees_all_close(jax.jit(chex.assert_max_traces(double, n=1))(_INPUTS), {"twice": 2 * _INPUTS})


def equinox_step() -> None:
    import equinox

    def step(model: Any) -> tuple[Any, Any]:
        loss, gradients = equinox.filter_value_and_grad(lambda model: _loss(jax.vmap(model)(_INPUTS)))(model)
        return equinox.apply_updates(model, jax.tree.map(lambda gradient: -0.05 * gradient, gradients)), loss

    _expect_descent(equinox.filter_jit(step), equinox.nn.MLP(_WIDTH, 1, _WIDTH, 1, key=jax.random.PRNGKey(0)))


def haiku_step() -> None:
    import haiku

    model = haiku.transform(lambda inputs: haiku.nets.MLP([_WIDTH, 1])(inputs))

    def step(params: Any) -> tuple[Any, Any]:
        loss, gradients = jax.value_and_grad(lambda params: _loss(model.apply(params, None, _INPUTS)))(params)
        return jax.tree.map(lambda weight, gradient: weight - 0.05 * gradient, params, gradients), loss

    _expect_descent(jax.jit(step), model.init(jax.random.PRNGKey(0), _INPUTS))


def tfp_sample() -> None:
    from tensorflow_probability.substrates import jax as tfp

    def density(key: Any) -> Any:
        normal = tfp.distributions.MultivariateNormalDiag(jnp.zeros(3), jnp.ones(3))
        return normal.log_prob(normal.sample(4, seed=key))

    _expect(np.isfinite(jax.jit(density)(jax.random.PRNGKey(0))).all(), "a sample has no finite density")
