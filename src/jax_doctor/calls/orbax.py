"""Saving and restoring with another sharding."""

from __future__ import annotations

from importlib.util import find_spec
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import orbax.checkpoint as ocp
from jax.sharding import NamedSharding, PartitionSpec

from jax_doctor.calls import INPUTS, Note, expect, expect_close, mesh_2d

NEEDS = ("orbax.checkpoint",)
SHARDED = True


def manager() -> None:
    saved, wanted = (
        NamedSharding(mesh_2d(), PartitionSpec(*axes)) for axes in (["fsdp"], ["tensor", "fsdp"])
    )
    shape = jax.ShapeDtypeStruct(INPUTS.shape, INPUTS.dtype, sharding=wanted)
    with ocp.CheckpointManager(Path("steps").absolute()) as steps:
        steps.save(1, args=ocp.args.StandardSave({"weights": jax.device_put(INPUTS, saved)}))
        steps.wait_until_finished()
        restored = steps.restore(1, args=ocp.args.StandardRestore({"weights": shape}))["weights"]
    expect(np.array_equal(restored, INPUTS), "the restored array differs from the saved one")
    expect(restored.sharding.is_equivalent_to(wanted, 2), f"the array was restored on {restored.sharding}")


def tree_with_no_target() -> None:
    checkpointer, path = ocp.PyTreeCheckpointer(), Path("tree").absolute()
    checkpointer.save(path, {"step": 3, "layers": [jnp.asarray(INPUTS), INPUTS]})
    checkpointer.metadata(path)
    expect_close(checkpointer.restore(path)["layers"], [INPUTS, INPUTS], "the restored tree")


def cloud_storage() -> Note | None:
    # etils opens gs:// paths with TensorFlow if that is installed, and otherwise with gcsfs.
    if find_spec("gcsfs") or find_spec("tensorflow"):
        return None
    return Note("gs:// paths need gcsfs, which is not installed")
