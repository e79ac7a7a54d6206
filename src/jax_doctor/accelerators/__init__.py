"""One module for each kind of accelerator, behind the interface in `base`."""

from __future__ import annotations

from jax_doctor.accelerators.base import Accelerator
from jax_doctor.accelerators.cuda import Cuda
from jax_doctor.accelerators.tpu import Tpu
from jax_doctor.exam import Exam

DEVICES = {device: kind for kind in (Accelerator, Tpu, Cuda) for device in kind.devices}


def choose(exam: Exam) -> Accelerator:
    """The declared device, or else the one whose plugin is installed."""
    if exam.options.device:
        return DEVICES[exam.options.device](exam, exam.options.device)
    tpu, gpus = Tpu(exam, "tpu"), [Cuda(exam, device) for device in exam.installed.cuda_plugins]
    if tpu.plugin and not (gpus and tpu.absence):
        return tpu
    return gpus[0] if gpus else Accelerator(exam, "cpu")


def attached(exam: Exam) -> list[str]:
    """The devices that this host has hardware for."""
    return [device for device, kind in DEVICES.items() if not kind(exam, device).absence]
