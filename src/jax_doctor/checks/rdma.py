"""The check that NCCL can use this host's InfiniBand or RoCE adapters. Otherwise it silently uses TCP."""

from __future__ import annotations

from pathlib import Path

from jax_doctor.accelerators import unusable_nodes
from jax_doctor.children import Step
from jax_doctor.exam import Exam, Mode
from jax_doctor.findings import Finding, list_all, shorten

_ADAPTERS = Path("/sys/class/infiniband")
_PASS_IN = "request the cluster's RDMA resource for the pod, or use docker run --device /dev/infiniband"


def rdma(exam: Exam) -> Finding | None:
    adapters = sorted(adapter.name for adapter in _ADAPTERS.glob("*") if not _is_idle(adapter))
    if not adapters:
        return None
    fallback = f"NCCL cannot use {list_all(adapters)}, and falls back to TCP between hosts"
    for variable, value in (("NCCL_IB_DISABLE", "1"), ("NCCL_NET", "socket")):
        if exam.environ.get(variable, "").lower() == value:
            summary = f"{fallback}: {variable} is {exam.environ[variable]}"
            return Finding("warn", summary, fix=f"unset {variable}")
    opened = exam.run(Mode.CPU, Step("cuda.rdma_devices"))[0]
    if opened.value:
        return Finding("pass", f"libibverbs opens {list_all(opened.value)}")
    if opened.error.startswith("OSError"):
        apt: tuple[str, ...] = ("libibverbs1", "ibverbs-providers")
        cause = f"libibverbs does not load: {shorten(opened.error)}"
    elif absence := unusable_nodes(["infiniband/uverbs*"], "/dev/infiniband is not passed to this container"):
        return Finding("warn", f"{fallback}: {absence}", fix=_PASS_IN)
    elif opened.ok:
        apt, cause = ("ibverbs-providers",), "libibverbs opens none of them, so their provider may be missing"
    else:
        return Finding("warn", f"{fallback}: libibverbs fails: {shorten(opened.error)}", fix="ibv_devinfo")
    return Finding("warn", f"{fallback}: {cause}", fix=exam.installed.apt_command(*apt), apt=apt)


def _is_idle(adapter: Path) -> bool:
    """NCCL uses only active InfiniBand and Ethernet ports. Other kinds, such as AWS's EFA, need a plugin."""
    ports = [state.parent for state in adapter.glob("ports/*/state")]
    return bool(ports) and not any(
        (port / "state").read_text().split()[-1] == "ACTIVE"
        and all(layer.read_text().strip() in ("InfiniBand", "Ethernet") for layer in port.glob("link_layer"))
        for port in ports
    )
