"""The machines that a step can be compiled for without having them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

_H100_BYTES = 81079 * 2**20
"""What CUDA offers to programs. nvidia-smi shows 81559 MiB, which includes the driver's reserve."""

# An XLA GpuTargetConfigProto with the published figures of the H100 SXM.
_H100 = f"""
platform_name: "CUDA"
device_description_str: "NVIDIA H100 80GB HBM3"
dnn_version_info {{ major: 9 minor: 8 }}
gpu_device_info {{
  cuda_compute_capability {{ major: 9 }}
  core_count: 132 fpus_per_core: 128 clock_rate_ghz: 1.98
  device_memory_size: {_H100_BYTES} memory_bandwidth: 3352000000000 l2_cache_size: {50 * 2**20}
  threads_per_warp: 32 threads_per_block_limit: 1024 threads_per_core_limit: 2048
  registers_per_block_limit: 65536 registers_per_core_limit: 65536
  shared_memory_per_block: {48 * 1024} shared_memory_per_block_optin: {227 * 1024}
  shared_memory_per_core: {228 * 1024}
  block_dim_limit_x: {2**31 - 1} block_dim_limit_y: 65535 block_dim_limit_z: 65535
}}
"""


@dataclass(frozen=True)
class Target:
    name: str
    platform: str
    description: str
    capacity: int | None = None
    """Bytes of memory on each device. CPU devices share the host's."""
    usable: float = 1.0
    """The part of the capacity that jax takes by default."""
    topology: Mapping[str, Any] = field(default_factory=dict)
    """Arguments for `jax.experimental.topologies.get_topology_desc`."""
    compiler_options: Mapping[str, Any] = field(default_factory=dict)


TARGETS = {
    target.name: target
    for target in (
        Target("cpu", "cpu", "8 CPU devices"),
        Target(
            "h100-8",
            "cuda",
            "8 H100s",
            capacity=_H100_BYTES,
            usable=0.75,
            topology={"topology_name": "h100", "target_config": _H100, "topology": "1x1x8"},
            compiler_options={"xla_gpu_autotune_level": 0},  # Autotuning runs kernels.
        ),
        Target(
            "v5p-16",
            "tpu",
            "a v5p-16",
            capacity=95 * 2**30,
            topology={
                "topology_name": "v5:2x2x2",
                "chip_config_name": "megacore",
                "chips_per_host_bounds": (2, 2, 1),
                "num_slices": 1,
                "wrap": (False, False, False),
            },
        ),
    )
}


def target_for(platform: str) -> Target:
    return next(target for target in TARGETS.values() if target.platform == platform)
