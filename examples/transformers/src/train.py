"""Trains a tiny Flax GPT-2 to count."""

import argparse

import jax
import jax.numpy as jnp
import optax
from transformers import FlaxGPT2LMHeadModel, GPT2Config


def tiny_model():
    return FlaxGPT2LMHeadModel(GPT2Config(vocab_size=64, n_positions=32, n_embd=32, n_layer=2, n_head=2))


def train(model, steps):
    tokens = (jnp.arange(4)[:, None] + jnp.arange(17)) % 64
    optimizer = optax.adamw(1e-2)

    @jax.jit
    def step(params, state):
        def loss(params):
            logits = model(tokens[:, :-1], params=params).logits
            return optax.softmax_cross_entropy_with_integer_labels(logits, tokens[:, 1:]).mean()

        value, gradients = jax.value_and_grad(loss)(params)
        updates, state = optimizer.update(gradients, state, params)
        return optax.apply_updates(params, updates), state, value

    state, losses = optimizer.init(model.params), []
    for _ in range(steps):
        model.params, state, loss = step(model.params, state)
        losses.append(float(loss))
    return losses


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--steps", type=int, default=100)
    losses = train(tiny_model(), parser.parse_args().steps)
    print(f"loss {losses[0]:.3f} -> {losses[-1]:.3f}")
    assert losses[-1] < losses[0]
