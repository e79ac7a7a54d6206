"""Passing messages on a graph."""

from typing import Any

import jax.numpy as jnp
import jraph

from jax_doctor.calls import INPUTS, expect_close, transforms

NEEDS = ("jraph",)


def _ring(scale: Any) -> Any:
    return jraph.GraphsTuple(
        nodes=scale * jnp.asarray(INPUTS[:3]),
        edges=jnp.ones((3, 1)),
        globals=jnp.ones((1, 1)),
        senders=jnp.array([0, 1, 2]),
        receivers=jnp.array([1, 2, 0]),
        n_node=jnp.array([3]),
        n_edge=jnp.array([3]),
    )


def graph_network() -> None:
    network = jraph.GraphNetwork(
        update_edge_fn=lambda edges, senders, receivers, whole: senders,
        update_node_fn=lambda nodes, sent, received, whole: received,
    )
    transforms(lambda scale: network(_ring(scale)).nodes, INPUTS[[2, 0, 1]])


def batch_and_pad() -> None:
    padded = jraph.pad_with_graphs(jraph.batch([_ring(1), _ring(2)]), 8, 8, 3)
    expect_close(jraph.get_node_padding_mask(padded).sum(), 6, "the number of real nodes")
