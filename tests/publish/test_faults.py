"""Registries that fail, logins that are wrong, pushes that are killed and caches that rot."""

import os
import random
import signal
import socket
import subprocess
import threading
from collections import Counter
from contextlib import nullcontext
from pathlib import Path

import pytest
from publish.gateway import PASSWORD, basic
from publish.places import APP, Remote

from jaxstack.errors import JaxstackError
from jaxstack.oci import pulled, refusals
from jaxstack.oci.formats import EPOCH, digest_of
from jaxstack.oci.model import Image
from jaxstack.oci.refusals import Cause, RegistryError
from jaxstack.oci.registry import Repository
from jaxstack.oci.store import Store
from jaxstack.oci.upload import Uploader
from jaxstack.oci.writer import new_layer
from support.project import JAXSTACK

REV1 = f"{APP}-rev1"
FAULTS = {
    "dropped": lambda request: request.hang_up(),
    "reply lost": lambda request: request.forward() and request.hang_up(),
    "429": lambda request: request.refuse(429, "TOOMANYREQUESTS", "quota exceeded"),
    "500": lambda request: request.refuse(500, "UNKNOWN", "internal error"),
    "503": lambda request: request.reply(503, b"<html>unavailable</html>"),
    "token expired": lambda request: request.server.tokens.clear(),
}


def carries_a_blob(request):
    return "/blobs/uploads/" in request.path and bool(request.body)


def assert_whole(remote, gateway, digest, rev=REV1):
    assert remote.tags() == {rev: digest, APP: digest}
    assert len(remote.attached(digest, gateway)) == 3


def test_a_silent_registry_is_given_up(cache, monkeypatch):
    monkeypatch.setattr(refusals, "SILENCE_SECONDS", 1)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        reference = f"127.0.0.1:{silent.getsockname()[1]}/app:tag"
        with pytest.raises(JaxstackError, match="no answer in 1 s"):
            pulled.resolve(reference)


@pytest.mark.parametrize("stalls", [True, False], ids=["stalled", "slow"])
def test_a_download_ends_only_if_it_stalls(app, remote, gateway, monkeypatch, tmp_path, stalls):
    store, ended = Store(app.cache), threading.Event()
    with new_layer(store, "gzip", "") as writer:
        writer.add_file("data", os.urandom(1 << 20))
        image = Image.empty("amd64").with_layers([layer := writer.finish()])

    def trickle(request):
        if request.command != "GET" or layer.digest not in request.path:
            return False
        content = request.forward()[1]
        request.reply(200, headers={"Content-Length": len(content)})
        for start in range(0, len(content), 1 << 16):
            request.wfile.write(content[start : start + (1 << 16)])
            ended.wait(60 if stalls else 0.25)
        return True

    for name, value in remote.env.items():
        monkeypatch.setenv(name, value)
    repository = Repository(remote.name)
    Uploader(repository).upload(image)
    gateway.fault = trickle
    monkeypatch.setattr(refusals, "SILENCE_SECONDS", 3)
    with pytest.raises(JaxstackError, match="no answer in 3 s") if stalls else nullcontext():
        pulled.pull(other := Store(tmp_path / "other"), f"{remote.name}@{image.digest}", "linux/amd64")
        assert digest_of(other.blob_path(layer.digest).read_bytes()) == layer.digest
    ended.set()


def test_a_stalled_upload_ends_the_push(app, remote, gateway, monkeypatch):
    app.build()
    ended = threading.Event()
    gateway.fault = lambda request: carries_a_blob(request) and ended.wait(60)
    monkeypatch.setattr(refusals, "SILENCE_SECONDS", 2)
    assert "no answer in 2 s" in app.run("push", APP, status=1).stderr
    ended.set()
    assert remote.tags() == {}


def test_a_push_survives_each_kind_of_fault(app, remote, gateway):
    digest, pending = app.build().digest, list(FAULTS.values())
    gateway.fault = lambda request: request.command in ("PATCH", "PUT") and pending and pending.pop()(request)
    app.run("push", APP)
    assert pending == []
    assert_whole(remote, gateway, digest)


@pytest.mark.matrix
@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize(
    "place",
    ["GET /tags/", "HEAD /blobs/", "POST /", "PATCH /", "PUT /blobs/", "PUT /manifests/sha", "PUT -rev1"],
)
def test_a_fault_may_last_for_many_tries(app, remote, gateway, fault, place):
    method, part = place.split()
    times = 4 if fault == "token expired" else 7  # a refused login gets few tries, lest an account be locked
    app.edit(os.urandom(1 << 20).hex())  # Only a large layer goes up by PATCH.
    gateway.referrers, digest, hits = None, app.build().digest, []

    def strike(request):
        if request.command == method and part in request.path and len(hits) < times:
            hits.append(request.path)
            return FAULTS[fault](request)
        return False

    gateway.fault = strike
    app.run("push", APP)
    assert hits
    assert_whole(remote, gateway, digest)


def test_a_registry_that_keeps_failing_is_given_up(remote, gateway, cache, monkeypatch):
    for name, value in remote.env.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setitem(refusals.WAITS, Cause.TRANSIENT, (0, 0))
    gateway.fault = lambda request: request.reply(520)
    with pytest.raises(RegistryError, match="kept failing"):
        Repository(remote.name).list_tags()
    assert len(gateway.requests) == 3


def test_a_login_that_expires_is_read_again(app, remote, gateway):
    digest, renewals, turn = app.build().digest, [], threading.Lock()

    def expire(request):
        # Once among the blobs, which go side by side, and once at the tag.
        moments = [carries_a_blob(request), request.command == "PUT" and REV1 in request.path, False]
        with turn:
            if not moments[len(renewals)]:
                return
            renewals.append(os.urandom(8).hex())
            gateway.password = renewals[-1]
            remote.log_in(password=renewals[-1])
            gateway.tokens.clear()

    gateway.fault = expire
    app.run("push", APP)
    assert len(renewals) == 2
    assert_whole(remote, gateway, digest)


def test_a_token_may_expire_between_opening_an_upload_and_sending_it(app, remote, gateway):
    digest, expiries = app.build().digest, []

    def expire(request):
        if request.command == "POST" and len(expiries) < 2:
            expiries.append(request.path)
            gateway.tokens.clear()

    gateway.fault = expire
    app.run("push", APP)
    assert expiries
    assert_whole(remote, gateway, digest)


def test_a_refusal_names_the_login_or_the_role_and_no_password(app, remote, gateway):
    app.build()
    for user, password, advice in [
        (None, "", f"docker login {gateway.address}"),
        ("writer", "hunter2", f"docker login {gateway.address}"),
        ("reader", PASSWORD, "roles/artifactregistry.writer"),
    ]:
        remote.log_in(user, password)
        said = app.run("push", APP, status=1).stderr
        assert advice in said
        assert not [secret for secret in ("hunter2", PASSWORD, basic(user, password)) if secret in said]
    (remote.folder / "config.json").write_text('{"credsStore": "absent"}')
    assert "docker-credential-absent" in app.run("push", APP, status=1).stderr
    remote.log_in()
    assert "certs.d" in app.run("push", APP, env={"SSL_CERT_DIR": ""}, status=1).stderr
    assert remote.tags() == {}


def test_googles_hosts_get_googles_advice():
    error = RegistryError("us-docker.pkg.dev/p/r/i", "Unauthenticated request.", Cause.LOGIN, writing=True)
    assert "gcloud auth configure-docker us-docker.pkg.dev" in str(error)


def test_a_credential_helper_gives_the_login(app, remote, gateway):
    reply = app.write("login.json", '{"Username": "oauth2accesstoken", "Secret": "token"}')
    app.write("bin/docker-credential-cloud", f"#!/bin/sh\ncat '{reply}'\n").chmod(0o755)
    (remote.folder / "config.json").write_text(f'{{"credHelpers": {{"{gateway.address}": "cloud"}}}}')
    gateway.password, digest = "token", app.build().digest
    app.run("push", APP, env={"PATH": f"{app.root}/bin:{os.environ['PATH']}"})
    assert_whole(remote, gateway, digest)


def test_login_takes_a_password_on_stdin(app, remote):
    remote.log_in(None)
    app.run("login", "--username", "writer", input=f"{PASSWORD}\n")
    assert basic("writer", PASSWORD) in (remote.folder / "config.json").read_text()


def test_a_repository_that_cannot_be_listed_until_it_exists_is_made(app, remote, gateway):
    digest = app.build().digest
    gateway.fault = lambda request: not gateway.writes() and "/tags/" in request.path and request.reply(403)
    app.run("push", APP)
    assert_whole(remote, gateway, digest)


@pytest.mark.parametrize("silent", [True, False], ids=["rotten", "rewritten"])
def test_a_damaged_layer_is_made_again_and_never_published(app, remote, gateway, silent):
    image = app.build()
    path = app.open().store.blob_path(image.layers[-1].digest)
    intact = path.read_bytes()
    path.write_bytes(intact[:-9] + bytes([intact[-9] ^ 1]) + intact[-8:])
    if silent:
        os.utime(path, (EPOCH, EPOCH))
    assert "damaged" in app.run("push", APP).stderr
    assert path.read_bytes() == remote.get(f"blobs/{image.layers[-1].digest}") == intact
    assert_whole(remote, gateway, image.digest)


def kill_at(app, gateway, remote, strikes, stop, *, done=True):
    """Push, and send `stop` at the first request that `strikes`, which the registry gets if `done`."""
    once, command = threading.Lock(), [JAXSTACK, "push", APP]

    def strike(request):
        if not strikes(request) or not once.acquire(blocking=False):
            return False
        if done:
            request.forward()
        (os.killpg if stop == signal.SIGKILL else os.kill)(push.pid, stop)
        push.wait()
        return request.hang_up()

    gateway.requests.clear()
    gateway.fault = strike
    quiet = subprocess.DEVNULL
    with subprocess.Popen(
        command, cwd=app.root, env=app.env | remote.env, stdout=quiet, stderr=quiet, start_new_session=True
    ) as push:
        push.wait()
    gateway.fault = None
    return push


def test_a_push_killed_before_it_lists_an_attachment_is_finished_by_the_next(app, remote, gateway):
    gateway.referrers, digest = None, app.build().digest
    kill_at(app, gateway, remote, lambda request: "/referrers/" in request.path, signal.SIGKILL)
    assert remote.tags() == {}
    kill_at(
        app,
        gateway,
        remote,
        lambda request: request.command == "PUT" and REV1 in request.path,
        signal.SIGKILL,
    )
    assert remote.tags() == {REV1: digest}
    app.run("push", APP)
    assert_whole(remote, gateway, digest)


def test_an_interrupted_push_leaves_no_process_behind(app, remote, gateway):
    app.build()
    push = kill_at(app, gateway, remote, lambda request: carries_a_blob(request), signal.SIGTERM)
    assert push.returncode == 130
    with pytest.raises(ProcessLookupError):
        os.killpg(push.pid, 0)
    assert remote.tags() == {}


@pytest.mark.parametrize("rounds", [2, pytest.param(50, marks=pytest.mark.matrix)])
def test_a_push_killed_at_any_request_leaves_no_tag_on_a_partial_image(app, remote, gateway, seed, rounds):
    gateway.referrers, image, dice = None, app.build(), random.Random(rounds)
    app.run("push", APP)
    # The count varies a little, as uploads that run side by side may each ask for a token.
    total, left = len(gateway.requests), Counter()
    for point in dice.sample(range(1, total + 1), min(rounds, total)):
        fresh = Remote(gateway.origin, gateway.address, Path(remote.folder))
        fresh.mount(seed.layers, seed.remote)
        push = kill_at(
            app,
            gateway,
            fresh,
            lambda _, n=point: len(gateway.requests) >= n,
            signal.SIGKILL,
            done=dice.random() < 0.5,
        )
        assert push.returncode == -signal.SIGKILL
        left[len(tags := fresh.tags())] += 1
        if tags:
            assert tags[REV1] == image.digest
            assert len(fresh.attached(image.digest)) == 3
        rev = f"{APP}-rev2" if not tags and fresh.get(f"manifests/claim-{APP}-1") else REV1
        assert app.run("push", APP, env=fresh.env).stdout == f"{fresh.name}:{rev}@{image.digest}\n"
        assert_whole(fresh, gateway, image.digest, rev)
        assert fresh.get(f"blobs/{image.layers[-1].digest}")
    print(f"of {total} requests; kills by the number of tags that they left: {dict(left)}")
