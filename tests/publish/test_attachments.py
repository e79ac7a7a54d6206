"""The SBOM, the provenance, the report and the signature."""

import json
import subprocess

from cyclonedx.schema import SchemaVersion
from cyclonedx.validation.json import JsonStrictValidator
from packageurl import PackageURL
from publish import gateway as servers
from publish.gateway import PASSWORD, basic
from publish.places import APP, WORKLOAD, App, Remote, loopback_only

from jaxstack import __version__
from jaxstack.oci import refusals
from jaxstack.oci.formats import digest_of
from jaxstack.publish import provenance, sbom
from jaxstack.publish.push import REPORT_TYPE
from support.index import Index


def test_the_attachments_describe_the_image(app, remote, gateway):
    image = app.build()
    github = {"SERVER_URL": "https://git.test", "REPOSITORY": "a/b", "SHA": "c" * 40, "RUN_ID": "7"}
    github["WORKFLOW_REF"] = "a/b/.github/workflows/publish.yml@refs/heads/main"
    app.run("push", APP, env={f"GITHUB_{name}": value for name, value in github.items()})
    documents = remote.attached(image.digest, gateway)
    script = "dpkg-query -Wf '${Package} ${Version}\n'; echo --; sha256sum /opt/jaxstack/requirements.txt"
    debian, lock = app.outside.shell(APP, script).split("--\n")

    assert JsonStrictValidator(SchemaVersion.V1_6).validate_str(documents[sbom.MEDIA_TYPE]) is None
    listed = json.loads(documents[sbom.MEDIA_TYPE])
    purls = [PackageURL.from_string(each["purl"]) for each in listed["components"] if "purl" in each]
    found = {kind: {x.name: x.version for x in purls if x.type == kind} for kind in ("pypi", "conda", "deb")}
    assert found["pypi"] == app.pins(APP)
    assert found["deb"] == dict(line.split() for line in debian.splitlines())
    assert found["conda"]["python"].startswith("3.12.")
    assert {"ref": "pkg:pypi/jax@1.0.0", "dependsOn": ["pkg:pypi/jaxlib@1.0.0"]} in listed["dependencies"]

    statement = json.loads(documents[provenance.MEDIA_TYPE])
    assert statement["subject"][0]["digest"]["sha256"] == image.digest[7:]
    predicate = statement["predicate"]
    assert {
        each["name"]: each["digest"] for each in predicate["buildDefinition"]["resolvedDependencies"]
    } == {
        "inputs": {"sha256": image.labels["jaxstack.inputs"]},
        "lock": {"sha256": lock.split()[0]},
        "base": {"sha256": app.built().base[7:]},
        "source": {"gitCommit": "c" * 40},
    }
    assert predicate["runDetails"]["builder"]["version"] == {"jaxstack": __version__}
    assert json.loads(documents[REPORT_TYPE]) == app.open().report(app.built()).to_dict()


def test_passwords_stay_out_and_odd_text_stays_text(tmp_path, cache, remote, gateway, monkeypatch):
    index = Index(tmp_path / "index")
    index.add_jax()
    index.add("extra", "1!2.0+local")
    index.login = "me:index-secret"
    odd = "a \"b\" 'c' $(touch ran) `touch ran`"
    app = App(tmp_path / "project", cache, index)
    app.start(WORKLOAD.replace("copy:", f"packages: [extra], env: {{ODD: {json.dumps(odd)}}}, copy:"))
    app.env |= remote.env | {"PIP_INDEX_URL": index.url.replace("//", f"//{index.login}@")}
    app.env |= {"HTTPS_PROXY": "http://me:proxy-secret@127.0.0.1:9", "NO_PROXY": "127.0.0.1"}
    app.outside.run("build", "--no-test", APP)
    image = app.judge()
    index.close()
    result = app.outside.run("push", APP)
    documents = remote.attached(image.digest, gateway)
    config = remote.get(f"blobs/{digest_of(image.config)}").decode()
    # This name is never looked up: the request goes to the proxy, where nothing listens.
    monkeypatch.setitem(refusals.WAITS, refusals.Cause.UNREACHABLE, ())
    failed = app.run("push", APP, "--registry", "registry.test/a/b", status=1).stderr
    assert "HTTPS_PROXY" in failed
    everything = "".join([result.stdout, result.stderr, failed, config, *documents.values()])
    for secret in ("index-secret", "proxy-secret", "s3cr3t", basic("writer", PASSWORD), str(tmp_path)):
        assert secret not in everything
    assert f"ODD={odd}" in json.loads(config)["config"]["Env"]
    assert json.loads(documents[REPORT_TYPE])["checks"][0]["summary"] == 'a "b"\n$(c)'
    assert "pkg:pypi/extra@1%212.0%2Blocal" in documents[sbom.MEDIA_TYPE]
    assert not (app.root / "ran").exists()


def test_a_local_key_signs_once_and_calls_no_outside_service(app, tmp_path, tool):
    image, cosign = app.build(), tool("cosign")
    with loopback_only(), servers.origin(tmp_path) as origin:
        remote, proxy = Remote(origin, origin.address, tmp_path / "login"), Index(tmp_path / "proxy")
        asked = []
        proxy._server.verify_request = lambda *connection: asked.append(connection)
        app.env |= remote.env | {"COSIGN_PASSWORD": "key-secret", "HOME": str(tmp_path)}
        app.env |= {"HTTPS_PROXY": proxy.url, "https_proxy": proxy.url, "NO_PROXY": "", "no_proxy": ""}

        def run(*arguments):
            return subprocess.run(
                [cosign, *arguments], cwd=app.root, env=app.env, capture_output=True
            ).returncode

        for name in ("mine", "other"):
            assert run("generate-key-pair", "--output-key-prefix", name) == 0
        refused = app.run("push", APP, "--sign", "mine.key", env={"COSIGN_PASSWORD": "hunter2"}, status=2)
        assert "COSIGN_PASSWORD" in refused.stderr
        assert "hunter2" not in refused.stderr
        assert remote.tags() == {}

        reference = app.run("push", APP, "--sign", "mine.key").stdout.strip()
        from_variable = {"JAXSTACK_SIGNING_KEY": "env://KEY", "KEY": (app.root / "mine.key").read_text()}
        assert "signing" not in app.run("push", APP, env=from_variable).stderr
        assert len(remote.attached(image.digest)) == 4
        assert run("verify", "--key", "mine.pub", "--insecure-ignore-tlog", reference) == 0
        assert run("verify", "--key", "other.pub", "--insecure-ignore-tlog", reference) != 0
        proxy.close()
    assert asked == []
