"""A CycloneDX 1.6 list of the Python, conda and Debian packages, read from the image."""

import json
import re
import uuid
from typing import Any
from urllib.parse import quote, urlencode

from jaxstack import __version__, conda
from jaxstack.base.model import MANIFEST
from jaxstack.cache import Table, key_of
from jaxstack.engines import filelayers
from jaxstack.engines.build import Build
from jaxstack.errors import JaxstackError
from jaxstack.oci import scan
from jaxstack.oci.formats import canonical
from jaxstack.oci.model import Image
from jaxstack.oci.store import Store
from jaxstack.oci.upload import Artifact

MEDIA_TYPE = "application/vnd.cyclonedx+json"
_OS_RELEASE = "usr/lib/os-release"
_DISTRIBUTIONS = Table("releases", tuple[str, str], shared=True)
_MANIFESTS = Table("manifests", str, shared=True)
Component = dict[str, Any]


def make(store: Store, build: Build) -> Artifact:
    image = build.image
    try:
        manifest = json.loads(_read_manifest(store, image))
    except ValueError:
        raise JaxstackError(
            f"the image has no readable /{MANIFEST}, from which its SBOM is made. Keep the template's "
            "step that runs describe.py."
        ) from None
    vendor, release = _read_distribution(store, build, manifest["debian"])
    sources = manifest.get("debian_sources", {})
    system = [
        _debian(vendor, release, name, version, sources.get(name, name))
        for name, version in manifest["debian"].items()
    ]
    conda_packages = {each["sha256"]: each for each in (*manifest["conda"], *manifest.get("tools", ()))}
    python = {name: _python(build, name, version) for name, version in manifest["packages"].items()}
    components = [
        {"type": "operating-system", "bom-ref": "os", "name": vendor, "version": release},
        *python.values(),
        *(
            _library("conda", each["name"], each["version"], build=each["build"], channel=conda.CHANNEL)
            | {"hashes": [{"alg": "SHA-256", "content": each["sha256"]}]}
            for each in conda_packages.values()
        ),
        *system,
    ]
    needs = {"os": [each["bom-ref"] for each in system]}
    for pin in build.spec.lock.pins.values():
        for user in pin.via:
            if user in python and pin.name in python:
                needs.setdefault(python[user]["bom-ref"], []).append(python[pin.name]["bom-ref"])
    document = {
        "bomFormat": "CycloneDX",
        "specVersion": "1.6",
        # With no time and no random number, one image has one SBOM, however often it is pushed.
        "serialNumber": uuid.uuid5(uuid.NAMESPACE_URL, image.digest).urn,
        "version": 1,
        "metadata": {
            "tools": {"components": [{"type": "application", "name": "jaxstack", "version": __version__}]},
            "component": {"type": "container", "name": build.stack.name, "version": image.digest},
        },
        "components": components,
        "dependencies": [{"ref": user, "dependsOn": needed} for user, needed in needs.items()],
    }
    return Artifact(MEDIA_TYPE, "sbom.cdx.json", canonical(document))


def _read_manifest(store: Store, image: Image) -> str:
    """The image's own list of its packages. It is kept, so that a push after an edit reads no layer."""
    layers = [layer for layer in image.layers if not filelayers.is_copied(layer)]

    def read() -> str:
        return scan.read(layers, [MANIFEST]).get(MANIFEST, b"").decode(errors="replace")

    key = key_of([layer.diff_id for layer in layers])
    # A layer that is here is quicker to read than the registry is to search.
    return store.get_or_make(_MANIFESTS, key, read, ask_team=not layers[-1].is_here)


def _library(kind: str, name: str, version: str, **qualifiers: str) -> Component:
    purl = f"pkg:{kind}/{quote(name)}@{quote(version, safe=':')}"
    purl += f"?{urlencode(sorted(qualifiers.items()), quote_via=quote)}" if qualifiers else ""
    return {"type": "library", "bom-ref": purl, "name": name, "version": version, "purl": purl}


def _debian(vendor: str, release: str, name: str, version: str, source: str) -> Component:
    """Advisories name source packages. Grype reads the purl's `upstream`, and Trivy its own properties."""
    source_name, _, source_version = source.removesuffix(")").partition(" (")
    upstream = {"upstream": "@".join(filter(None, [source_name, source_version]))} if source != name else {}
    facts = {"SrcName": source_name, "SrcVersion": source_version or version}
    properties = [{"name": f"aquasecurity:trivy:{key}", "value": value} for key, value in facts.items()]
    return _library(f"deb/{vendor}", name, version, distro=f"{vendor}-{release}", **upstream) | {
        "properties": properties
    }


def _python(build: Build, name: str, version: str) -> Component:
    """A package from a path, an archive or git is not the index's package of the same name."""
    pin = build.spec.lock.pins.get(name)
    return _library("generic" if pin and pin.origin else "pypi", name, version)


def _read_distribution(store: Store, build: Build, packages: dict[str, str]) -> tuple[str, str]:
    """Such as `debian` and `13`. Scanners know a release by its number."""
    if build.spec.base.debian:
        # Debian numbers base-files by the release, and knowing that spares reading the base.
        return "debian", re.split(r"\D", packages["base-files"])[0]

    def read() -> tuple[str, str]:
        # An operating system is an image's lowest layer, so the search starts there.
        text = scan.read(build.image.layers[::-1], [_OS_RELEASE]).get(_OS_RELEASE, b"").decode()
        fields = dict(re.findall(r'^(\w+)="?([^"\n]*)', text, re.MULTILINE))
        release = fields.get("VERSION_ID") or fields.get("VERSION_CODENAME", "unknown")
        return fields.get("ID", "debian"), release

    return store.get_or_make(_DISTRIBUTIONS, build.base.removeprefix("sha256:"), read)
