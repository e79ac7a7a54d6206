"""A training job that never ends. Its argument names a variation or a fault."""

import itertools
import os
import subprocess
import sys
import time
import urllib.request
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import pallas
from jax.sharding import Mesh, NamedSharding, PartitionSpec

variation = sys.argv[-1]
if variation == "distributed":
    jax.distributed.initialize()
if variation == "xpk":
    import jax_xpk

    jax_xpk.initialize()
if variation == "tpu":
    jax.config.update("jax_platforms", "tpu")
if variation.startswith("read="):
    Path(variation[5:]).read_bytes()
if variation == "network":
    urllib.request.urlopen("https://data.invalid/shard-0")
rows = NamedSharding(Mesh(np.array(jax.devices()), ["data"]), PartitionSpec("data"))
if variation == "memory":
    held = [np.ones(10**7) for _ in range(30)]
if variation == "stuck":
    subprocess.Popen(["sleep", os.environ["MARK"]], start_new_session=True)
    time.sleep(600)


@jax.jit
def make_batch(seed):
    return jax.lax.with_sharding_constraint(jax.random.normal(jax.random.key(seed), (16, 4)), rows)


@jax.jit
def update(weights, batch):
    if variation == "shapes":
        weights = weights @ jnp.ones((5, 5))
    if variation == "removed":
        weights = jax.tree_multimap(jnp.abs, weights)
    if variation == "kernel":
        weights = pallas.pallas_call(lambda source, target: None, out_shape=jax.typeof(weights))(weights)
    return weights - 0.1 * jax.grad(lambda each: ((batch @ each) ** 2).mean())(weights)


weights = jnp.ones(4)
batches = [make_batch(seed) for seed in range(5)]
if variation == "ahead":
    update = update.lower(weights, batches[0]).compile()
for number, batch in enumerate(itertools.cycle(batches), start=1):
    print("begins step", number)
    weights = update(weights, batch)
