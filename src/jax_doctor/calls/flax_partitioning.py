"""Taking partitioned parameters through split, merge and the optimiser."""

from __future__ import annotations

import jax
import numpy as np
from flax import nnx
from jax.sharding import NamedSharding, PartitionSpec

from jax_doctor.calls import INPUTS, Note, expect, mesh_2d
from jax_doctor.calls._nnx import expect_training
from jax_doctor.known_errors import METADATA_ORDER_FIX

NEEDS = ("flax.nnx", "optax")
SHARDED = True


def train() -> None:
    mesh, axes = mesh_2d(), ("fsdp", "tensor")
    initialise = nnx.with_partitioning(nnx.initializers.lecun_normal(), axes)
    # From flax 0.12 a parameter is sharded as it is made, on the mesh that jax.set_mesh gives.
    with getattr(jax, "set_mesh", lambda mesh: mesh)(mesh):
        graph, state = nnx.split(nnx.Linear(8, 8, kernel_init=initialise, rngs=nnx.Rngs(0)))
        model = nnx.merge(graph, jax.device_put(state, nnx.get_named_sharding(state, mesh)))
        expect_training(model)
    (kernel,) = (leaf for leaf in jax.tree.leaves(nnx.state(model)) if leaf.ndim == 2)
    partitioned = kernel.sharding.is_equivalent_to(NamedSharding(mesh, PartitionSpec(*axes)), 2)
    expect(partitioned, f"the kernel lost its partitioning, and is on {kernel.sharding}")


def metadata_order() -> Note | None:
    try:
        jax.tree.map(np.add, nnx.Param(INPUTS, one=1, two=2), nnx.Param(INPUTS, two=2, one=1))
    except ValueError as error:
        if "Mismatch custom node data" not in str(error):
            raise
        known = "known upstream fault: reordering a Param's metadata raises `Mismatch custom node data`"
        return Note(known, METADATA_ORDER_FIX)
    return None
