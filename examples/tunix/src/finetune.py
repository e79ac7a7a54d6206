"""Fine-tunes a tiny, randomly initialised Llama with Tunix's trainer."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx
from tunix.models.llama3.model import Llama3, ModelConfig
from tunix.sft import utils
from tunix.sft.peft_trainer import PeftTrainer, TrainingConfig, TrainingInput

STEPS = 8
TOKENS = (np.arange(jax.device_count() * 2)[:, None] + np.arange(16)) % 64
BATCH = TrainingInput(input_tokens=TOKENS, input_mask=np.ones_like(TOKENS, bool))


def model_input(batch):
    mask = jnp.asarray(batch.input_mask)
    return {
        "input_tokens": batch.input_tokens,
        "input_mask": mask,
        "positions": utils.build_positions_from_mask(mask),
        "attention_mask": utils.make_causal_attn_mask(mask),
    }


def loss(model):
    inputs = model_input(BATCH)
    logits, _ = model(TOKENS, inputs["positions"], None, inputs["attention_mask"])
    return float(optax.softmax_cross_entropy_with_integer_labels(logits[:, :-1], TOKENS[:, 1:]).mean())


config = ModelConfig(
    num_layers=2,
    vocab_size=64,
    embed_dim=32,
    hidden_dim=64,
    num_heads=2,
    head_dim=16,
    num_kv_heads=2,
    rope_theta=10_000,
    norm_eps=1e-5,
)
with jax.set_mesh(jax.sharding.Mesh(np.reshape(jax.devices(), (-1, 1)), ("fsdp", "tp"))):
    model = Llama3(config, rngs=nnx.Rngs(0))
    before = loss(model)
    trainer = PeftTrainer(model, optax.adamw(1e-2), TrainingConfig(eval_every_n_steps=STEPS, max_steps=STEPS))
    trainer.with_gen_model_input_fn(model_input).train([BATCH] * STEPS)
    after = loss(model)
print(f"loss {before:.3f} -> {after:.3f}")
assert after < before
