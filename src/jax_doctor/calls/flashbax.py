"""Filling and sampling replay buffers."""

import flashbax as fbx
import jax
import jax.numpy as jnp
import numpy as np

from jax_doctor.calls import expect_close, key

NEEDS = ("flashbax",)


def flat_and_prioritised() -> None:
    for make in (fbx.make_flat_buffer, fbx.make_prioritised_flat_buffer):
        buffer = make(max_length=8, min_length=2, sample_batch_size=2)
        state, add = buffer.init({"reward": jnp.array(0.0)}), jax.jit(buffer.add)
        for reward in np.arange(4, dtype=np.float32):
            state = add(state, {"reward": reward})
        pairs = jax.jit(buffer.sample)(state, key()).experience
        expect_close(pairs.second["reward"], pairs.first["reward"] + 1, "the next step's reward")
