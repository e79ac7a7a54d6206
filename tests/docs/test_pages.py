"""The manual's links lead somewhere, and its list of variables is the source's."""

import re

from support.project import CHECKOUT

README = CHECKOUT / "README.md"
MANUAL = sorted(CHECKOUT.glob("docs/**/*.md"))
PRIVATE_VARIABLES = {"JAX_DOCTOR_HIDE_PLUGINS", "JAX_DOCTOR_WATCH"}
"""jax-doctor sets these for its own child processes."""


def prose(page):
    return re.sub(r"^ *```.*?^ *```", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)


def anchors(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def relative_links(page):
    """Yield each link as written, with the file and the anchor that it names."""
    for link in re.findall(r"\]\((?!https?://)([^)]*)\)", prose(page)):
        path, _, anchor = link.partition("#")
        yield link, (page.parent / path if path else page).resolve(), anchor


def broken_links(page):
    return [
        link
        for link, target, anchor in relative_links(page)
        if not target.exists() or (anchor and anchor not in anchors(target))
    ]


def test_every_link_leads_to_a_file_and_a_heading():
    pages = [*CHECKOUT.glob("*.md"), *MANUAL]
    assert [f"{page.name}: {link}" for page in pages for link in broken_links(page)] == []


def test_a_missing_file_or_heading_is_a_broken_link(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("# uv's `--flag`\n[a](#uvs---flag) [b](gone.md) [c](page.md#note)\n```\n# note\n```\n")
    assert broken_links(page) == ["gone.md", "page.md#note"]


def test_the_readme_leads_to_every_page():
    assert {page.resolve() for page in MANUAL} <= {target for _, target, _ in relative_links(README)}


def test_the_documented_variables_are_those_that_the_source_reads():
    source = "".join(path.read_text() for path in CHECKOUT.glob("src/**/*.py"))
    read = set(re.findall(r'"((?:JAXSTACK|JAX_DOCTOR)_[A-Z_]+)"', source))
    section = (CHECKOUT / "docs/reference/commands.md").read_text().partition("\n## Environment")[2]
    assert set(re.findall(r"^\| `([A-Z_]+)` \|", section, re.MULTILINE)) == read - PRIVATE_VARIABLES
