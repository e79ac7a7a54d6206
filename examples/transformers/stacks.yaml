apt: [git, curl, procps]
packages: [flax, optax, orbax-checkpoint, chex, grain]
devices: [cpu, tpu, cuda12]

jax:
  "0.7.0": {as_of: 2025-08-09}

workloads:
  gpt2:
    stacks: ["jax0.7.0-*"]
    # Version 5 has no Flax models, and the `flax` extra asks for a jax from 2023.
    packages: [transformers<5]
    copy: {src: /app/src}
    env: {HF_HUB_OFFLINE: "1"}
    checks: [python -m src.train --steps 3, notebooks/generate.ipynb]
