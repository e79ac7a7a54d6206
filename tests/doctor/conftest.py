from __future__ import annotations

import shutil
from collections.abc import Callable, Iterator
from pathlib import Path

import pytest
from doctor.environments import Environment, create, wheels

from jax_doctor.bundle import bundle


@pytest.fixture(scope="package")
def store(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Path]:
    """For environments, which are too large to leave for pytest's later clean-up."""
    folder = tmp_path_factory.mktemp("doctor")
    yield folder
    shutil.rmtree(folder)


@pytest.fixture
def layer(tmp_path: Path) -> Iterator[Path]:
    folder = tmp_path / "layer"
    folder.mkdir()
    yield folder
    shutil.rmtree(folder)


@pytest.fixture(scope="package")
def doctor(store: Path) -> Path:
    path = store / "any name will do"
    path.write_bytes(bundle())
    return path


@pytest.fixture(scope="package")
def python_3_12(tool: Callable[[str], Path]) -> str:
    """For releases that have no wheel for a later Python."""
    return str(tool("python3.12"))


@pytest.fixture(scope="package")
def empty(store: Path, doctor: Path) -> Environment:
    return create(store / "empty", doctor)


@pytest.fixture(scope="package")
def stack(store: Path, doctor: Path) -> Environment:
    """The shipped jax0.7.0-cpu."""
    libraries = ("flax", "optax", "orbax-checkpoint", "chex", "grain")
    return create(store / "stack", doctor, "--exclude-newer", "2025-08-09", "jax==0.7.0", *libraries)


@pytest.fixture(scope="package")
def cuda(stack: Environment, store: Path) -> Environment:
    """With the matching plugin, and none of NVIDIA's wheels."""
    return stack.layered(wheels(store / "cuda", "jax-cuda12-plugin==0.7.0", "jax-cuda12-pjrt==0.7.0"))


@pytest.fixture(scope="package")
def nvcc(store: Path) -> Path:
    return wheels(store / "nvcc", "nvidia-cuda-nvcc-cu12==12.9.86")
