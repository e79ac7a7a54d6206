"""The habits of real registries, and where a login may go."""

import json
import os
import ssl
import subprocess
import threading
import time
from contextlib import closing
from dataclasses import replace
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

import pytest
from publish.gateway import PASSWORD, basic
from publish.places import APP, Remote, loopback_only

from jaxstack.engines.build import BUILDS
from jaxstack.errors import JaxstackError
from jaxstack.oci import logins, names, pulled, refusals
from jaxstack.oci import store as store_module
from jaxstack.oci.connections import choose_proxy, parse_origin
from jaxstack.oci.formats import INDEX, MANIFEST, canonical, descriptor, digest_of
from jaxstack.oci.model import Image
from jaxstack.oci.refusals import Cause, RegistryError
from jaxstack.oci.registry import Repository
from jaxstack.oci.replies import Reply
from jaxstack.oci.store import Store
from jaxstack.oci.upload import Uploader
from jaxstack.oci.writer import new_layer
from jaxstack.publish import team
from jaxstack.publish.destination import Registry

REV1 = f"{APP}-rev1"


class Stranger(ThreadingHTTPServer):
    """Another host. It keeps all that it is sent, and asks for a login at a token service of its own."""

    def __init__(self, origin=None, address="127.0.0.1"):
        super().__init__((address, 0), _Listener)
        if origin:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(origin.certificate, origin.key)
            self.socket = context.wrap_socket(self.socket, server_side=True)
        self.url, self.heard = f"{'https' if origin else 'http'}://{address}:{self.server_port}", []
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        self.shutdown()
        self.server_close()


class _Listener(BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def answer(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.heard.append(f"{self.path}\n{self.headers}{body}")
        self.send_response(401)
        self.send_header("WWW-Authenticate", f'Bearer realm="{self.server.url}/token"')
        self.send_header("Content-Length", "0")
        self.end_headers()

    do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = answer


@pytest.fixture
def bare(tmp_path, gateway, monkeypatch):
    """An empty repository behind the gateway, with its login in this process's environment."""
    remote = Remote(gateway.origin, gateway.address, tmp_path / "docker")
    for name, value in remote.env.items():
        monkeypatch.setenv(name, value)
    return remote


@pytest.fixture
def repository(bare, store):
    return Repository(bare.name)


@pytest.fixture
def pauses(monkeypatch):
    """The waits, which take no time."""
    asked = []
    monkeypatch.setattr(refusals, "pause", lambda seconds: seconds > 0 and asked.append(seconds))
    return asked


def make_image(store, arch="amd64"):
    with new_layer(store, "gzip", "") as writer:
        writer.add_file("data", os.urandom(16))
        return Image.empty(arch).with_layers([writer.finish()])


def write_settings(remote, **settings):
    (remote.folder / "config.json").write_text(json.dumps(settings))


def add_helper(folder, monkeypatch, script):
    (helper := folder / "docker-credential-test").write_text(f"#!/bin/sh\n{script}\n")
    helper.chmod(0o755)
    monkeypatch.setenv("PATH", f"{folder}:{os.environ['PATH']}")


@pytest.mark.parametrize("tls", [True, False], ids=["https", "http"])
@pytest.mark.parametrize("route", ["redirect", "disguised", "upload", "link", "token", "refresh token"])
def test_no_login_goes_to_a_host_that_the_registry_points_at(repository, bare, gateway, route, tls):
    with closing(Stranger(gateway.origin if tls else None)) as stranger:
        there = f"{stranger.url}/there"
        answers = {
            "redirect": (307, b"", {"Location": there}),
            # The standard library takes this for an address of the registry.
            "disguised": (307, b"", {"Location": f"{stranger.url}\\@{gateway.address}/there"}),
            "upload": (202, b"", {"Location": there}),
            "link": (200, b'{"tags": []}', {"Link": f'<{there}>; rel="next"'}),
        }
        if route in answers:
            gateway.fault = lambda request: request.command != "HEAD" and request.reply(*answers[route])
        else:
            gateway.token_fault = lambda request: request.reply(*answers["redirect"])
        if route == "refresh token":
            write_settings(bare, auths={gateway.address: {"identitytoken": "refresh-secret"}})
        with pytest.raises(RegistryError, match=f"from {stranger.url}, which .* gets no login"):
            Uploader(repository).send(b"blob") if route == "upload" else repository.list_tags()
        assert stranger.heard
        for secret in ("uthorization", "refresh-secret", basic("writer", PASSWORD), *gateway.tokens):
            assert secret not in "".join(stranger.heard)
        gateway.fault = gateway.token_fault = None
        bare.log_in()
        gateway.tokens.clear()
        stranger.heard.clear()
        assert repository.list_tags() == stranger.heard == []


def test_the_registrys_own_host_without_tls_is_another_origin():
    home = parse_origin("https://Registry.test/v2/")
    assert parse_origin("https://registry.test:443/a") == home
    assert home not in (parse_origin("http://registry.test/v2/"), parse_origin("http://registry.test:443/"))


def test_a_token_service_without_tls_is_not_used_for_a_registry_that_has_it(repository, gateway):
    with closing(Stranger()) as stranger:
        gateway.realm = f"{stranger.url}/token"
        with pytest.raises(RegistryError, match="no token service that has TLS"):
            repository.list_tags()
        assert stranger.heard == []


def test_a_token_service_may_redirect_within_its_host(repository, gateway):
    gateway.token_fault = lambda request: (
        "/moved" not in request.path and request.reply(308, b"", {"Location": "/token/moved"})
    )
    assert repository.list_tags() == []
    assert list(gateway.tokens.values()) == ["writer"]


def test_a_push_asks_for_a_push_token_at_once_which_makes_the_repository_on_quay(app, remote, gateway):
    asked = []

    def issue(request):
        asked.extend(parse_qs(urlsplit(request.path).query)["scope"])
        return not any("push" in scope for scope in asked) and request.reply(200, b'{"token": "useless"}')

    digest, gateway.token_fault = app.build().digest, issue
    app.run("push", APP)
    assert remote.tags()[REV1] == digest
    assert asked == [f"repository:{remote.path}:push,pull"]


@pytest.mark.parametrize("refusal", [400, 401, 403, 404, 405, 500, "token"])
def test_a_refused_mount_is_followed_by_an_upload(repository, bare, gateway, store, tmp_path, refusal):
    Uploader(repository).upload(image := make_image(store))
    empty, (layer,) = Store(tmp_path / "other"), image.layers
    empty.note_location(layer.digest, bare.name)
    elsewhere, refused = Remote(gateway.origin, gateway.address, bare.folder), []

    def refuse(request):
        is_mount = "mount=" in request.path or request.path.count("scope=") > 1
        return (
            is_mount
            and not refused.append(request.path)
            and request.reply(403 if refusal == "token" else refusal)
        )

    setattr(gateway, "token_fault" if refusal == "token" else "fault", refuse)
    Uploader(Repository(elsewhere.name)).send(replace(layer, store=empty))
    assert 1 <= len(refused) <= 2
    assert digest_of(elsewhere.get(f"blobs/{layer.digest}")) == layer.digest


@pytest.mark.parametrize(
    ("keys", "chosen"),
    [
        (["r.test/team/app", "r.test/zoo/app", "r.test/team", "r.test"], "r.test/team/app"),
        (["r.test", "r.test/team", "r.test/team/app/below"], "r.test/team"),
        (["https://r.test/team/app/", "r.test"], "https://r.test/team/app/"),
        (["r.test/team/ap", "r.test/tea", "r.test"], "r.test"),
        (["https://r.test/v1/", "r.test/zoo/app"], "https://r.test/v1/"),
        (["r.test/zoo/app", "r.test:5000", "other.test/team/app"], None),
    ],
)
def test_the_login_stored_nearest_to_the_repository_is_used(bare, keys, chosen):
    for order in (keys, keys[::-1]):
        write_settings(bare, auths={key: {"auth": basic(key, "pw")} for key in order})
        assert logins.find("r.test", "team/app").basic == (basic(chosen, "pw") if chosen else "")


def test_a_helper_is_asked_for_the_repository_that_it_keeps_a_login_for(bare, monkeypatch):
    add_helper(bare.folder, monkeypatch, """printf '{"Username": "%s", "Secret": "pw"}' "$(cat)" """)
    for settings, server in [
        ({"credsStore": "test", "auths": {"r.test/team": {}}}, "r.test/team"),
        ({"credHelpers": {"r.test/team/app": "test", "r.test": "absent"}}, "r.test/team/app"),
        ({"credsStore": "test", "auths": {"r.test/zoo": {}}}, "r.test"),
    ]:
        write_settings(bare, **settings)
        assert logins.find("r.test", "team/app").basic == basic(server, "pw")
    write_settings(bare, auths={"docker.io/me": {"auth": basic("me", "pw")}})
    assert logins.find(logins.DOCKER_HUB, "me/app").basic == basic("me", "pw")


def test_a_refusal_names_a_login_that_hides_the_hosts(repository, bare, gateway):
    entries = {bare.name: "old", gateway.address: PASSWORD}
    write_settings(bare, auths={key: {"auth": basic("writer", value)} for key, value in entries.items()})
    with pytest.raises(RegistryError, match=f"with the login stored for {bare.name}"):
        repository.list_tags()


@pytest.mark.parametrize("place", ["HEAD", "GET", "token"])
@pytest.mark.parametrize(
    "content",
    [
        b'{"errors": [{"code": "DENIED", "message": "the bill is unpaid"}]}',
        b'{"errors": [{"code": "DENIED", "message": "denied", "detail": "the bill is unpaid"}]}',
        b'{"details": "the bill is unpaid"}',
        b"<html><style>p {}</style><p>the bill\n is \x1bunpaid</p></html>",
    ],
    ids=["message", "detail", "other JSON", "page"],
)
def test_a_refusal_gives_the_registrys_own_reason(repository, gateway, place, content):
    setattr(
        gateway, "token_fault" if place == "token" else "fault", lambda request: request.reply(403, content)
    )
    with pytest.raises(RegistryError, match=r"the bill is unpaid.*status 403") as caught:
        Uploader(repository).send(b"blob") if place == "HEAD" else repository.list_tags()
    assert caught.value.cause is Cause.ROLE


def test_a_reason_that_repeats_the_login_does_not_show_it(repository, gateway):
    gateway.token_fault = lambda request: request.refuse(
        401, "UNAUTHORIZED", request.headers["Authorization"]
    )
    with pytest.raises(RegistryError, match=r"Basic \*\*\*\*"):
        repository.list_tags()


@pytest.mark.parametrize(
    ("status", "code", "message", "cause"),
    [
        (403, "DENIED", "timeout: status code 503, see config.json", Cause.ROLE),
        (503, "DENIED", "UNAUTHORIZED: x509: tag is immutable", Cause.TRANSIENT),
        (400, "MANIFEST_INVALID", "unexpected EOF", Cause.OTHER),
        (400, "DIGEST_INVALID", "", Cause.DAMAGED),
        (403, "TOOMANYREQUESTS", "", Cause.TRANSIENT),
        (404, "BLOB_UPLOAD_UNKNOWN", "", Cause.TRANSIENT),
        (404, ["odd"], None, Cause.ABSENT),
    ],
)
def test_status_and_code_decide_the_cause_and_the_words_do_not(status, code, message, cause):
    assert Reply("", status, {}, canonical({"errors": [{"code": code, "message": message}]})).cause is cause


def test_a_manifest_is_sent_again_if_a_rivals_upload_hid_its_blob(repository, bare, gateway, store):
    left = [canonical({"errors": [{"code": "DIGEST_INVALID"}, {"code": "MANIFEST_BLOB_UNKNOWN"}]})]
    gateway.fault = lambda request: "/manifests/" in request.path and left and request.reply(400, left.pop())
    Uploader(repository).upload(image := make_image(store))
    assert (left, bare.get(f"manifests/{image.digest}")) == ([], image.manifest)


@pytest.mark.parametrize("place", ["greeting_fault", "token_fault", "fault"])
@pytest.mark.parametrize("form", ["seconds", "date"])
def test_retry_after_is_honoured(repository, gateway, pauses, place, form):
    headers = {"Retry-After": "40"}
    if form == "date":  # by a clock that is years behind
        headers = {"Date": formatdate(1e9, usegmt=True), "Retry-After": formatdate(1e9 + 40, usegmt=True)}
    left = [429]
    setattr(gateway, place, lambda request: left and request.reply(left.pop(), b"", headers))
    assert repository.list_tags() == []
    assert pauses[0] == 40


def test_other_requests_wait_as_well_and_an_endless_wait_is_an_error(repository, gateway, pauses):
    left = [1]
    gateway.fault = lambda request: left and request.reply(503, b"", {"Retry-After": left.pop() * 30})
    repository.list_tags()
    pauses.clear()
    repository.has("tag")
    assert pauses == [pytest.approx(30, abs=10)]
    left.append(1000)
    with pytest.raises(RegistryError, match="asking for a wait of 30000 s"):
        repository.list_tags()
    assert max(pauses) <= 30


@pytest.mark.parametrize(
    "trouble", ["slow helper", "long list", "429", "429 for a token", "429 at once", "reset"]
)
def test_a_registry_that_answers_in_the_end_is_still_reused(
    seed, bare, gateway, monkeypatch, tmp_path, trouble
):
    gateway.referrers = None
    monkeypatch.setattr(store_module, "_BRIEFLY", replace(store_module._BRIEFLY, greeting=1))
    left = [429]

    def page(request):
        if "/tags/" not in request.path or (last := request.path.count("+")) == 12:
            return False
        time.sleep(0.1)
        listed = canonical({"tags": [f"{APP}-{last}-{each}" for each in range(1000)]})
        return request.reply(200, listed, {"Link": f'<list?n=1000&_={"+" * (last + 1)}>; rel="next"'})

    if trouble == "slow helper":
        reply = tmp_path / "login.json"
        reply.write_text(json.dumps({"Username": "writer", "Secret": PASSWORD}))
        add_helper(tmp_path, monkeypatch, f"sleep 1.2; cat '{reply}'")
        write_settings(bare, credsStore="test")
    elif trouble == "long list":
        gateway.fault = page
    elif trouble == "reset":
        gateway.fault = lambda request: left and left.pop() and request.hang_up()
    else:
        place = {"429": "fault", "429 for a token": "token_fault", "429 at once": "greeting_fault"}[trouble]
        setattr(gateway, place, lambda request: left and request.reply(left.pop()))
    teammate = team.TeamStore(tmp_path / "empty", None, Registry(f"{gateway.address}/{seed.remote.path}"))
    teammate.focus(APP)
    assert any(teammate.list_offers(BUILDS, seed.app.built().spec.digest))


@pytest.mark.parametrize(
    ("entries", "url", "is_direct"),
    [
        ("a.test, 10.0.0.0/8", "https://10.1.2.3:5000", True),
        ("10.0.0.1/8", "https://10.1.2.3", True),
        ("10.0.0.0/16", "https://10.1.2.3", False),
        ("10.0.0.0/8", "https://10.registry.test", False),
        ("fd00::/8", "https://[fd00::5]:5000", True),
        ("[fd00::5]:5000", "https://[fd00::5]:5000", True),
        ("10.1.2.3:5000", "https://10.1.2.3:5001", False),
        ("*.corp.test", "https://registry.corp.test", True),
        ("*.corp.test", "https://notcorp.test", False),
        (".corp.test", "https://registry.corp.test:5000", True),
        ("registry.test:443", "https://registry.test", True),
        ("nonsense/99,,*", "https://registry.test", True),
    ],
)
def test_no_proxy_is_read_as_docker_reads_it(monkeypatch, entries, url, is_direct):
    monkeypatch.setenv("https_proxy", "proxy.test:3128")
    monkeypatch.delenv("no_proxy", raising=False)
    monkeypatch.setenv("NO_PROXY", entries)
    assert choose_proxy(parse_origin(url)) == (None if is_direct else "http://proxy.test:3128")


def test_a_private_address_in_a_range_is_reached_directly_and_may_lack_tls(
    bare, store, tmp_path, monkeypatch
):
    with loopback_only():
        subprocess.run(["ip", "address", "add", "10.1.2.3/32", "dev", "lo"], check=True)
        with closing(Stranger(address="10.1.2.3")) as registry, closing(Stranger()) as proxy:
            for name, value in {
                "https_proxy": proxy.url,
                "http_proxy": proxy.url,
                "no_proxy": "10.0.0.0/8",
            }.items():
                monkeypatch.setenv(name, value)
            with pytest.raises(RegistryError, match="status 401"):
                Repository(f"10.1.2.3:{registry.server_port}/app").list_tags()
            assert (bool(registry.heard), proxy.heard) == (True, [])


@pytest.mark.parametrize("top", ["docker", "home/.docker", "home/.config/docker", "home/.config/containers"])
def test_certs_d_names_the_authority_for_a_push_and_a_pull(bare, gateway, store, tmp_path, monkeypatch, top):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    for name in ("SSL_CERT_DIR", "XDG_CONFIG_HOME"):
        monkeypatch.delenv(name, raising=False)
    image, folder = make_image(store), tmp_path / top / "certs.d" / gateway.address
    for each in (folder, folder.with_name("127.0.0.1")):
        each.mkdir(parents=True)
    folder.with_name("127.0.0.1").joinpath("ca.crt").write_bytes(gateway.origin.certificate.read_bytes())
    with pytest.raises(RegistryError, match=f"certs.d/{gateway.address}/ca.crt") as caught:
        Uploader(Repository(bare.name)).upload(image)
    assert "SSL_CERT_FILE" not in str(caught.value)
    (folder / "ca.crt").write_text("no certificate")
    with pytest.raises(RegistryError, match=f"{folder}/ca.crt must be a readable certificate"):
        Uploader(Repository(bare.name)).upload(image)
    (folder / "ca.crt").write_bytes(gateway.origin.certificate.read_bytes())
    Uploader(Repository(bare.name)).upload(image)
    assert (
        pulled.pull(Store(tmp_path / "b"), f"{bare.name}@{image.digest}", "linux/amd64").blobs == image.blobs
    )


@pytest.mark.matrix
def test_push_and_cosign_get_the_client_certificate_and_a_namespaces_login(app, remote, gateway, tool):
    image, origin = app.build(), gateway.origin
    gateway.context.verify_mode = ssl.CERT_REQUIRED
    gateway.context.load_verify_locations(origin.certificate)
    (folder := remote.folder / "certs.d" / gateway.address).mkdir(parents=True)
    for name, source in {
        "ca.crt": origin.certificate,
        "me.cert": origin.certificate,
        "me.key": origin.key,
    }.items():
        (folder / name).write_bytes(source.read_bytes())
    entries = {f"{gateway.address}/team": PASSWORD, gateway.address: "wrong"}
    write_settings(remote, auths={key: {"auth": basic("writer", value)} for key, value in entries.items()})
    app.env |= {"SSL_CERT_DIR": "", "COSIGN_PASSWORD": ""}
    subprocess.run([tool("cosign"), "generate-key-pair"], cwd=app.root, env=app.env, check=True)
    pushed = app.json("push", APP, "--tag", "signed", "--sign", "cosign.key")[APP]
    assert len(remote.attached(pushed["digest"], gateway)) == 4
    assert pushed["digest"] != image.digest
    assert "signing" not in app.run("push", APP, "--tag", "signed", "--sign", "cosign.key").stderr


@pytest.mark.parametrize(
    ("reference", "parts"),
    [
        ("debian:trixie-slim", ("docker.io/debian", "trixie-slim")),
        ("nvidia/cuda", ("docker.io/nvidia/cuda", "latest")),
        ("localhost:5000/a/b", ("localhost:5000/a/b", "latest")),
        ("r.test:5000/a:1@sha256:0", ("r.test:5000/a", "sha256:0")),
    ],
)
def test_a_reference_has_dockers_defaults(reference, parts):
    assert names.split(reference) == parts


def test_a_pull_takes_its_platform_from_an_index_and_believes_no_odd_manifest(
    repository, bare, gateway, store, tmp_path
):
    images = {arch: make_image(store, arch) for arch in ("arm64", "amd64")}
    for image in images.values():
        Uploader(repository).upload(image)
    entries = [
        descriptor(MANIFEST, image.manifest) | {"platform": {"os": "linux", "architecture": arch}}
        for arch, image in images.items()
    ]
    index = repository.write_tag(
        "both", lambda: canonical({"schemaVersion": 2, "mediaType": INDEX, "manifests": entries})
    )
    other, reference = Store(tmp_path / "other"), f"{bare.name}:both"
    assert pulled.resolve(reference) == digest_of(index)
    image = pulled.pull(other, reference, "linux/amd64")
    assert image.digest == images["amd64"].digest
    replace(image.layers[0], store=other).verify()
    with pytest.raises(JaxstackError, match="for linux/arm64, linux/amd64, not linux/s390x"):
        pulled.pull(other, reference, "linux/s390x")
    with pytest.raises(JaxstackError, match="for linux/arm64, not linux/amd64"):
        pulled.pull(other, f"{bare.name}@{images['arm64'].digest}", "linux/amd64")
    odd = image.manifest.replace(image.blobs[0].encode(), b"sha256:../../x")
    gateway.fault = lambda request: request.path.endswith("/both") and request.reply(200, odd)
    with pytest.raises(JaxstackError, match="manifest is damaged"):
        pulled.pull(other, reference, "linux/amd64")
