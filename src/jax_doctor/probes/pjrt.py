"""Reads a plugin's versions through the PJRT C API, without jax. The layouts are those of pjrt_c_api.h."""

from __future__ import annotations

import ctypes
from ctypes import POINTER, Structure, c_int, c_int64, c_size_t, c_void_p

_INT64_LIST = 2
_HEADER = (("struct_size", c_size_t), ("extension_start", c_void_p))


class _NamedValue(Structure):
    _fields_ = (
        *_HEADER,
        ("name", c_void_p),
        ("name_size", c_size_t),
        ("type", c_int),
        ("value", POINTER(c_int64)),
        ("value_size", c_size_t),
    )


class _AttributesArgs(Structure):
    _fields_ = (
        *_HEADER,
        ("attributes", POINTER(_NamedValue)),
        ("count", c_size_t),
    )


class _Api(Structure):
    """The start of PJRT_Api, which only ever grows at its end."""

    _fields_ = (
        *_HEADER,
        ("version_struct_size", c_size_t),
        ("version_extension_start", c_void_p),
        ("major", c_int),
        ("minor", c_int),
        ("error_functions", c_void_p * 3),
        ("initialize", c_void_p),
        ("attributes", ctypes.CFUNCTYPE(c_void_p, POINTER(_AttributesArgs))),
    )


def _load_api(library: str) -> _Api:
    get_api = ctypes.CDLL(library).GetPjrtApi
    get_api.restype = POINTER(_Api)
    api: _Api = get_api().contents
    return api


def api_version(library: str) -> str:
    api = _load_api(library)
    return f"{api.major}.{api.minor}"


def stablehlo_range(library: str) -> list[str] | None:
    """The oldest and newest StableHLO that the plugin reads, if it says."""
    api = _load_api(library)
    arguments = _AttributesArgs(ctypes.sizeof(_AttributesArgs))
    if not api.attributes or api.attributes(arguments):
        return None
    lists = {}
    for index in range(arguments.count):
        item = arguments.attributes[index]
        if item.type == _INT64_LIST:
            name = ctypes.string_at(item.name, item.name_size).decode()
            lists[name] = ".".join(map(str, item.value[: item.value_size]))
    bounds = [lists.get(f"stablehlo_{end}_version", "") for end in ("minimum", "current")]
    return bounds if all(bounds) else None
