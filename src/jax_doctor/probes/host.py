"""Probes of the host that may block."""

from __future__ import annotations

import socket


def resolve_hostname() -> None:
    socket.getaddrinfo(socket.gethostname(), None)
