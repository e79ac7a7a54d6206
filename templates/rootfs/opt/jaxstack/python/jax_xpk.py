"""Starts jax.distributed in a job that xpk made. `jax-job` puts this module on the path."""

import os
import signal

import jax


def initialize(*, catch_sigterm: bool = False, **options: object) -> None:
    """Like `jax.distributed.initialize(**options)`, which finds its peers by itself only on TPUs.

    jax takes SIGTERM as notice of preemption and runs on, so that the program can save a checkpoint and
    leave. That is kept with `catch_sigterm`; otherwise SIGTERM does what it did before.
    """
    handler = signal.getsignal(signal.SIGTERM)
    jax.distributed.initialize(**_peers() | options)
    if not catch_sigterm:
        signal.signal(signal.SIGTERM, handler or signal.SIG_DFL)


def _peers() -> dict[str, object]:
    env = os.environ
    if "JAX_PROCESS_COUNT" in env:  # CPU
        count = int(env["JAX_PROCESS_COUNT"])
        rank = int(env["JOB_INDEX"]) * int(env["PROCESSES_IN_JOB"]) + int(env["JOB_COMPLETION_INDEX"])
    elif "NNODES" in env:  # GPU
        count, rank = int(env["NNODES"]), int(env["NODE_RANK"])
    else:
        return {}
    address = env["JAX_COORDINATOR_ADDRESS"]
    if "$(" in address:
        raise RuntimeError(f"the coordinator's address is {address}. Set JOBSET_NAME to the workload's name.")
    port = "" if ":" in address else f":{env.get('JAX_COORDINATOR_PORT', 6002)}"
    return {
        "coordinator_address": address + port,
        "num_processes": count,
        "process_id": rank,
        "cluster_detection_method": "deactivate",
    }
