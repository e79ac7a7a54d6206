"""Differentiating a quantum circuit with jax."""

from typing import Any

import numpy as np
import pennylane as qml

from jax_doctor.calls import transforms

NEEDS = ("pennylane",)
BRIDGE = True


def circuit() -> None:
    def rotate(angle: Any) -> Any:
        qml.RX(angle, wires=0)
        qml.CNOT(wires=[0, 1])
        return qml.expval(qml.PauliZ(1))

    device = qml.device("default.qubit", wires=2)
    transforms(qml.QNode(rotate, device, interface="jax"), np.cos(1))
    transforms(
        qml.QNode(rotate, device, interface="jax", diff_method="parameter-shift"), np.cos(1), vmap=False
    )
