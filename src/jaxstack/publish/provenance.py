"""What an image was made from, as an in-toto statement with a SLSA provenance v1 predicate."""

import os
from typing import Any

from jaxstack import __version__
from jaxstack.engines.build import Build
from jaxstack.errors import redact
from jaxstack.oci.formats import canonical, digest_of
from jaxstack.oci.upload import Artifact

MEDIA_TYPE = "application/vnd.in-toto+json"
_WORKFLOW = ("SERVER_URL", "REPOSITORY", "SHA", "WORKFLOW_REF", "RUN_ID")


def make(build: Build) -> Artifact:
    spec, lock = build.spec, build.spec.lock
    definition: dict[str, Any] = {
        "buildType": "urn:jaxstack:build:v1",
        "externalParameters": {
            "stack": spec.name,
            "jax": build.stack.jax,
            "device": build.stack.device.name,
            "python": spec.python,
            "platform": str(spec.platform),
            "base": {"image": spec.base.image} if spec.base.image else {"debian": spec.base.debian},
            "apt": [*spec.apt, *spec.workload_apt],
            "asOf": lock.as_of,
            "pins": [redact(pin.requirement) for pin in lock.pins.values()],
            "run": [redact(step) for step in spec.run],
        },
        "internalParameters": {"engine": build.engine, "compression": spec.compression},
        "resolvedDependencies": [
            _resource("inputs", build.inputs),
            _resource("lock", digest_of(lock.bare().encode())),
            _resource("base", build.base),
        ],
    }
    run: dict[str, Any] = {"builder": {"id": "urn:jaxstack:builder", "version": {"jaxstack": __version__}}}
    server, repository, commit, workflow, number = github = [os.environ.get(f"GITHUB_{x}") for x in _WORKFLOW]
    if all(github):
        source = {"name": "source", "uri": f"git+{server}/{repository}", "digest": {"gitCommit": commit}}
        definition["resolvedDependencies"].append(source)
        run["builder"]["id"] = f"{server}/{workflow}"
        run["metadata"] = {"invocationId": f"{server}/{repository}/actions/runs/{number}"}
    statement = {
        "_type": "https://in-toto.io/Statement/v1",
        "subject": [_resource(spec.name, build.image.digest)],
        "predicateType": "https://slsa.dev/provenance/v1",
        "predicate": {"buildDefinition": definition, "runDetails": run},
    }
    return Artifact(MEDIA_TYPE, "provenance.intoto.json", canonical(statement))


def _resource(name: str, digest: str) -> dict[str, Any]:
    return {"name": name, "digest": {"sha256": digest.removeprefix("sha256:")}}
