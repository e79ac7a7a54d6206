"""What a vulnerability scanner reads from the SBOM."""

import json
import subprocess

from publish.places import loopback_only

from jaxstack.publish import sbom
from support.project import TINY

CPU = "jax1.0.0-cpu"


def test_trivy_finds_the_release_and_the_source_packages(tiny, tool, tmp_path):
    fields = "${Package} ${source:Package} ${source:Version}\\n"
    release, *lines = (
        tiny.matrix(TINY)
        .shell(CPU, f". /etc/os-release; echo $VERSION_ID; dpkg-query -Wf '{fields}'")
        .splitlines()
    )
    project = tiny.open()
    (tmp_path / "sbom.json").write_bytes(content := sbom.make(project.store, project.built(CPU)).content)
    # Scanning for licences reads the packages as a scan for vulnerabilities does, but needs no database.
    options = [
        "--scanners=license",
        "--format=json",
        "--list-all-pkgs",
        "--disable-telemetry",
        "--skip-version-check",
    ]
    command = [tool("trivy"), "sbom", *options, f"--cache-dir={tmp_path}", tmp_path / "sbom.json"]
    with loopback_only():
        report = json.loads(subprocess.check_output(command))
    assert report["Metadata"]["OS"] == {"Family": "debian", "Name": release}
    (packages,) = (each["Packages"] for each in report["Results"] if each["Class"] == "os-pkgs")
    assert sorted(f"{each['Name']} {each['SrcName']} {each['SrcVersion']}" for each in packages) == sorted(
        lines
    )
    assert f"?distro=debian-{release}&upstream=glibc".encode() in content
