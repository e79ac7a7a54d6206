"""An immutable image. A change returns a new one."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

from jaxstack.cache.records import Text
from jaxstack.oci.formats import CONFIG, CREATED, MANIFEST, canonical, descriptor, digest_of
from jaxstack.oci.layer import Layer


@dataclass(frozen=True)
class Image:
    config: Text
    layers: tuple[Layer, ...] = ()

    @classmethod
    def empty(cls, arch: str) -> Self:
        return cls(
            canonical({"architecture": arch, "os": "linux", "rootfs": {"type": "layers", "diff_ids": []}})
        )

    @property
    def blobs(self) -> list[str]:
        return [layer.digest for layer in self.layers]

    @property
    def is_readable(self) -> bool:
        return all(layer.is_readable for layer in self.layers)

    @cached_property
    def manifest(self) -> bytes:
        return canonical(
            {
                "schemaVersion": 2,
                "mediaType": MANIFEST,
                "config": descriptor(CONFIG, self.config),
                "layers": [layer.descriptor for layer in self.layers],
            }
        )

    @property
    def digest(self) -> str:
        return digest_of(self.manifest)

    @property
    def size(self) -> int:
        return sum(layer.size for layer in self.layers)

    @property
    def arch(self) -> str:
        return str(json.loads(self.config)["architecture"])

    @property
    def settings(self) -> dict[str, Any]:
        """How a container starts: `Env`, `Cmd`, `WorkingDir`, `Labels` and so on."""
        return json.loads(self.config).get("config") or {}

    @property
    def env(self) -> dict[str, str]:
        return dict(entry.partition("=")[::2] for entry in self.settings.get("Env") or ())

    @property
    def workdir(self) -> str:
        return self.settings.get("WorkingDir") or "/"

    @property
    def labels(self) -> dict[str, str]:
        return self.settings.get("Labels") or {}

    def states(self, key: str, digest: str) -> bool:
        """Whether the image's history says that the layer with this digest was made from `key`."""
        return f'"{key} gave {digest}"' in self.config.decode()

    def with_layers(self, layers: Iterable[Layer]) -> Self:
        added = tuple(layers)
        config = json.loads(self.config)
        config["rootfs"]["diff_ids"] += [layer.diff_id for layer in added]
        # History is optional, but where it exists it must have an entry for every layer.
        history = config.get("history") or [{} for _ in self.layers]
        history += [
            {"created": CREATED, "created_by": layer.comment}
            | ({"comment": f"{layer.key} gave {layer.digest}"} if layer.key else {})
            for layer in added
        ]
        return type(self)(canonical(config | {"created": CREATED, "history": history}), self.layers + added)

    def with_settings(
        self, env: Mapping[str, str], labels: Mapping[str, str] | None = None, **settings: object
    ) -> Self:
        """Variables and labels are added. Other settings are replaced, or removed by None."""
        merged = self.settings | settings
        merged["Env"] = [f"{name}={value}" for name, value in {**self.env, **env}.items()]
        merged["Labels"] = {**self.labels, **(labels or {})} or None
        kept = {name: value for name, value in merged.items() if value is not None}
        return type(self)(canonical(json.loads(self.config) | {"config": kept}), self.layers)
