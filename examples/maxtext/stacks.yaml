apt: [git, curl, procps]
devices: [cpu]

jax:
  "0.12.1": {as_of: 2026-12-05}

workloads:
  maxtext:
    stacks: [jax0.12.1-cpu]
    # MaxText has no CPU extra: this is the TPU one, less what only an accelerator uses.
    packages: ["maxtext[tpu]==0.2.7"]
    exclude: [libtpu, nvidia-cuda-cccl]
    copy: {tiny.sh: /app/}
    checks: [bash tiny.sh]
