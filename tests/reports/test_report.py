import html
import json
import os
import re
import subprocess

import pytest
from markdown_it import MarkdownIt

from jax_doctor.results import Report, Result
from jaxstack.checks import suite
from jaxstack.oci.registry import Repository
from jaxstack.oci.upload import Uploader

ODD = "<script>document.title = 'ran'</script> | *a* `b` [c](d) @e &amp; www.f.g"
MATRIX = """\
    registry: registry.example/jax
    devices: [cpu, tpu, cuda12]
    packages: [reported]
    jax: {1.0.0: {as_of: 2025-06-01}, 2.0.0: {devices: [cpu]}}
    """
STATUSES = {"cpu": "pass", "tpu": "unverified", "cuda12": "fail"}
PROBE = """<iframe src="report.html" width="1280" height="900" onload="
  const page = this.contentDocument, all = query => [...page.querySelectorAll(query)];
  const look = element => { const style = getComputedStyle(element);
    return [style.backgroundColor, style.borderStyle].join() };
  document.body.textContent = JSON.stringify({
    title: page.title,
    looks: Object.fromEntries(
      all('#stacks td:first-of-type .badge').map(each => [each.innerText, look(each)])),
    said: all('div.said').map(each => each.textContent),
    fetching: all('script, link, [src]').length,
    overflow: page.documentElement.scrollWidth > 1280,
    bars: all('.bar').map(bar => [...bar.querySelectorAll('[title]')].map(each => each.offsetLeft)),
  })"></iframe>"""


@pytest.fixture
def checked(tiny, index, held_cache, monkeypatch):
    """Three images, with one report of each kind, and a stack that is not locked."""

    def run(store, build, *_):
        device = build.stack.device
        return Report(
            tuple(Result(name, STATUSES[device.name], ODD, (ODD,), ODD) for name in device.required_checks)
        )

    index.add("reported", "1.5")
    index.add("libtpu", "1.0.0")
    tiny.matrix(MATRIX).run("build", "--no-test", "jax1*")
    monkeypatch.setattr(suite, "run", run)
    project = tiny.open()
    for stack in project.matrix.select(["jax1*"]):
        project.check(project.built(stack), again=True)
    return tiny


def test_the_data_and_the_markdown_say_what_was_built_and_checked(checked):
    data = checked.json("report")
    cpu, tpu, *_ = rows = data["stacks"]
    assert [row["state"] for row in rows] == ["pass", "unverified", "fail", "not locked"]
    assert tpu["versions"] == {"jax": "1.0.0", "jaxlib": "1.0.0", "libtpu": "1.0.0", "reported": "1.5"}
    assert [row["pull"] for row in rows] == [
        f"docker pull registry.example/jax@{cpu['digest']}",
        None,
        None,
        None,
    ]
    for row in rows[:3]:
        assert row["size"] == sum(share["size"] for share in data["shares"] if row["name"] in share["stacks"])
    assert data["stored_bytes"] < data["separate_bytes"] / 2

    page = MarkdownIt().enable("table").render(checked.run("report", "--markdown").stdout)
    tables = [
        [re.findall(r"<td.*?>(.*)</td>", row) for row in table.split("<tr>")[2:]]
        for table in page.split("<table>")[1:]
    ]
    assert [row[1] for row in tables[0]] == [
        "✅ pass",
        "❔ <em>unverified</em>",
        "❌ <strong>fail</strong>",
        "not locked",
    ]
    assert tables[0][0][2:] == [
        "3 pass",
        "Python 3.12, jax 1.0.0, jaxlib 1.0.0, reported 1.5",
        "2025-06-01",
        f"{cpu['size'] / 1e6:.0f} MB",
        f"<code>{cpu['digest'][7:19]}</code>",
    ]
    assert tables[1][0][2] == html.escape(f"{ODD} Culprits: {ODD}. Fix: {ODD}", quote=False)
    assert not list(checked.root.glob("report*"))


def test_the_page_in_a_browser(checked, tmp_path):
    checked.run("report")
    command = [
        "unshare",
        "--net",
        "--map-root-user",
        "chromium",
        "--headless",
        "--no-sandbox",
        "--disable-gpu",
    ]
    command += ["--disable-background-networking", "--disable-component-update", "--no-first-run"]
    command += [f"--user-data-dir={tmp_path / 'profile'}", "--allow-file-access-from-files", "--dump-dom"]
    probe = checked.write("probe.html", PROBE)
    env = os.environ | {"HOME": str(tmp_path)}
    dom = subprocess.run(
        [*command, probe.as_uri()], env=env, capture_output=True, text=True, timeout=300
    ).stdout
    seen = json.loads(html.unescape(re.search(r"<body>(.*)</body>", dom, re.DOTALL)[1]))
    assert (seen["title"], seen["fetching"], seen["overflow"]) == ("JAX stacks", 0, False)
    assert set(seen["said"]) == {ODD}
    assert len(set(seen["looks"].values())) == 4
    assert "dashed" in seen["looks"]["? unverified"]
    # What all share starts in one column, and what each has alone stands in a column of its own.
    assert len({bar[0] for bar in seen["bars"]}) == 1
    assert len({bar[-1] for bar in seen["bars"]}) == 3


def test_the_registry_says_what_is_published(checked, registry, held_cache):
    image = checked.image("jax1.0.0-cpu")
    repository = Repository(f"{registry}/report")
    Uploader(repository).upload(image)
    repository.tag(image.digest, "jax1.0.0-cpu-rev3")
    rows = checked.json("report", "--published", "--registry", repository.name)["stacks"]
    assert [row["published"] for row in rows] == [True, False, False, None]
    assert rows[0]["pull"] == f"docker pull {repository.name}:jax1.0.0-cpu-rev3@{image.digest}"


def test_a_matrix_with_nothing_built_is_reported_without_building(tiny, index):
    tiny.matrix("jax: 1.0.0").run("report", "-o", "site/index.html")
    assert "not locked" in (tiny.root / "site/index.html").read_text()
    assert "no registry is named" in tiny.run("report", "--published", status=2).stderr
    assert not index.requests
