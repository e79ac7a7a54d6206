"""Which Python or Debian package provides a module or a shared library that is not installed."""

from __future__ import annotations

import re

from jax_doctor.requirements import Requirement, canonical

# Well-known modules, first those that are not named after their package.
_PYTHON = {
    "absl": "absl-py",
    "aqt": "aqtp",
    "attr": "attrs",
    "cv2": "opencv-python-headless",
    "dateutil": "python-dateutil",
    "distutils": "setuptools",
    "google.protobuf": "protobuf",
    "grpc": "grpcio",
    "haiku": "dm-haiku",
    "mujoco.mjx": "mujoco-mjx",
    "orbax": "orbax-checkpoint",
    "PIL": "pillow",
    "pkg_resources": "setuptools<82",
    "skimage": "scikit-image",
    "sklearn": "scikit-learn",
    "tree": "dm-tree",
    "yaml": "pyyaml",
}
_NAMED_ALIKE = """
    blackjax chex diffrax distrax einops equinox etils flax gymnasium h5py importlib_resources jaxopt
    jaxtyping matplotlib ml_collections msgpack networkx numpyro optax packaging pandas psutil requests rich
    six sympy tensorflow tensorflow_probability toolz tqdm typing_extensions
"""
_PYTHON |= {module: module for module in _NAMED_ALIKE.split()}
# Libraries whose package is not named by Debian's rule.
_DEBIAN = {
    **dict.fromkeys(["libglib-2.0", "libgthread-2.0", "libgobject-2.0", "libgio-2.0"], "libglib2.0-0"),
    "libcrypto": "libssl3",
    "libGLESv2": "libgles2",
    "libGLU": "libglu1-mesa",
    "libmpi": "openmpi-bin",
    "libz": "zlib1g",
}
NVIDIA_LIBRARY = re.compile(r"lib(?:cu(?!rl|ps)|nv|nccl|npp)")


def known_python_package(module: str) -> Requirement | None:
    parts = module.split(".")
    name = _PYTHON.get(".".join(parts[:2])) or _PYTHON.get(parts[0])
    return Requirement.parse(name) if name else None


def python_package(module: str) -> Requirement:
    """The likeliest package. A name that is only derived from the module's may be anybody's on an index."""
    return known_python_package(module) or Requirement(canonical(module.partition(".")[0]))


def debian_package(library: str) -> str | None:
    """Debian's policy (section 8.1) names a library's package after its soname: libGL.so.1 is in libgl1."""
    match = re.fullmatch(r"(lib[\w.+-]+)\.so\.([\d.]+)", library)
    # auditwheel adds a hash to the name of a library that a wheel carries itself.
    if not match or NVIDIA_LIBRARY.match(library) or re.search(r"-[\da-f]{8}$", match[1]):
        return None
    stem, version = match.groups()
    return _DEBIAN.get(stem) or f"{stem}{'-' * stem[-1].isdigit()}{version}".lower().replace("_", "-")
