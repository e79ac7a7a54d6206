apt: [git, curl, procps]
devices: [cpu, tpu]

jax:
  "0.11.0": {as_of: 2026-12-05}

workloads:
  tunix:
    stacks: ["jax0.11.0-*"]
    requirements: [requirements.txt]
    copy: {src: /app/src}
    env: {WANDB_MODE: offline, HF_HUB_OFFLINE: "1"}
    checks: [python -m src.finetune]
