"""Running a Flax model of transformers."""

from typing import Any

import jax
import numpy as np
from transformers.models.bert import configuration_bert, modeling_flax_bert

from jax_doctor.calls import expect, transforms

NEEDS = ("transformers.modeling_flax_utils", "flax.linen")
BRIDGE = True


def bert() -> None:
    sizes = {"vocab_size": 8, "hidden_size": 8, "intermediate_size": 8, "max_position_embeddings": 8}
    config = configuration_bert.BertConfig(num_hidden_layers=1, num_attention_heads=1, **sizes)
    model, tokens = modeling_flax_bert.FlaxBertModel(config), np.arange(4)[None]

    def pooled(scale: Any) -> Any:
        return model(tokens, params=jax.tree.map(lambda weight: scale * weight, model.params)).pooler_output

    transforms(pooled, vmap=False, forward=False)
    model.save_pretrained("bert")
    loaded = modeling_flax_bert.FlaxBertModel.from_pretrained("bert", local_files_only=True)
    expect(
        jax.tree.all(jax.tree.map(np.array_equal, loaded.params, model.params)), "the loaded model differs"
    )
