# Each jax version x device is a stack, named like jax0.7.0-tpu. See docs/reference/stacks.md for every key.
python: "3.12"
# registry: us-docker.pkg.dev/my-project/jax/base
base: {debian: trixie}
apt: [git, curl, procps]
packages: [flax, optax, orbax-checkpoint, chex, grain, gcsfs]
devices: [cpu, tpu, cuda12, cuda13]

# `as_of` is the day whose libraries a version gets: nothing uploaded later enters its locks.
jax:
  "0.6.2": {as_of: 2025-07-05, devices: [cpu, tpu, cuda12]}
  "0.7.0": {as_of: 2025-08-09, devices: [cpu, tpu, cuda12]}
  "0.7.2": {as_of: 2025-10-04}
  "0.8.3": {as_of: 2026-02-16}
  "0.10.1": {as_of: 2026-07-05}
  "0.12.1": {as_of: 2026-12-05}
