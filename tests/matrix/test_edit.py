from pathlib import Path

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxstack.errors import InputError
from jaxstack.matrix import edit

PATH = Path("stacks.yaml")
ENTRY = '"0.10.0": {as_of: 2026-05-01}'
DATES = "dates: {flax: 2026-01-02}"


def add(content):
    return edit.put(PATH, content, ["jax", "0.10.0"], {"as_of": "2026-05-01"})


def date(content):
    return edit.put(PATH, content, ["jax", "0.7.0", "dates", "flax"], "2026-01-02")


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (
            "jax:\n  0.7.0: {}  # ours\n\n# next\napt: git\n",
            f"jax:\n  0.7.0: {{}}  # ours\n  {ENTRY}\n\n# next\napt: git\n",
        ),
        ("jax:\n    0.7.0:", f"jax:\n    0.7.0:\n    {ENTRY}"),
        (
            "jax:\n  0.7.0:\n     run:\n     - |\n       a\n\n# end\n",
            'jax:\n  0.7.0:\n     run:\n     - |\n       a\n  "0.10.0":\n     as_of: 2026-05-01\n\n# end\n',
        ),
        ("jax: {0.7.0: {}} # é\n", f"jax: {{0.7.0: {{}}, {ENTRY}}} # é\n"),
        ("{jax: {0.7.0: {},},}", f"{{jax: {{0.7.0: {{}}, {ENTRY},}},}}"),
        ("jax: 0.7.0 # one\n", f'jax: {{"0.7.0": {{}}, {ENTRY}}} # one\n'),
        ("jax: [0.6.2, 0.7.0]\n", f"jax: {{0.6.2: {{}}, 0.7.0: {{}}, {ENTRY}}}\n"),
        ("jax:\n- 0.6.2 # old\n- 0.7.0\n", f"jax:\n  0.6.2: {{}} # old\n  0.7.0: {{}}\n  {ENTRY}\n"),
    ],
)
def test_a_version_is_added_in_the_style_of_the_file(before, after):
    assert add(before.encode()).decode() == after


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("{as_of: 2025-08-09} # why", f"{{as_of: 2025-08-09, {DATES}}} # why"),
        ("{}", f"{{{DATES}}}"),
        ("{dates: {flax: '2025-01-01', chex: any}}", "{dates: {flax: 2026-01-02, chex: any}}"),
        ("~", f"{{{DATES}}}"),
        ("# none", f"{{{DATES}}} # none"),
        (
            "\n    dates:\n      chex: any # why",
            "\n    dates:\n      chex: any # why\n      flax: 2026-01-02",
        ),
        ("\n    as_of: 2025-08-09", f"\n    as_of: 2025-08-09\n    {DATES}"),
        ("*usual", "{<<: *usual, dates: {chex: any, flax: 2026-01-02}}"),
        ("{<<: *usual}", "{<<: *usual, dates: {chex: any, flax: 2026-01-02}}"),
    ],
)
def test_a_date_is_set_in_the_style_of_its_section(before, after):
    frame = "x-usual: &usual {dates: {chex: any}}\njax:\n  0.7.0: %s\n  0.7.2: *usual\n"
    assert date((frame % before).encode()).decode() == frame % after


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_encoding_and_line_endings_are_kept(encoding):
    before = "jax: # Zürich 🙂\r\n  0.7.0: {} # ours\r\n"
    assert add(before.encode(encoding)) == f"{before}  {ENTRY}\r\n".encode(encoding)


def test_a_section_that_others_share_is_not_edited():
    with pytest.raises(InputError, match=r"jax\.0\.7\.0\.dates\.flax.*anchor"):
        date(b"jax:\n  0.7.0: &same {as_of: 2025-10-04}\n  0.7.2: *same\n")


@settings(max_examples=60, deadline=None, database=None, derandomize=True)
@given(
    section=st.none()
    | st.dictionaries(st.sampled_from(["packages", "run"]), st.lists(st.text("a #:\n"), max_size=2)),
    flow=st.sampled_from([True, False, None]),
    indent=st.integers(2, 5),
    width=st.sampled_from([10, 80]),
)
def test_any_layout_keeps_its_other_values(section, flow, indent, width):
    data = {"jax": {"0.7.0": section}, "python": "3.12"}
    text = yaml.safe_dump(data, default_flow_style=flow, indent=indent, width=width)
    section = yaml.safe_load(text)["jax"]["0.7.0"]
    assert edit.read_data(PATH, date(add(text.encode()))) == {
        "jax": {
            "0.7.0": {**(section or {}), "dates": {"flax": "2026-01-02"}},
            "0.10.0": {"as_of": "2026-05-01"},
        },
        "python": "3.12",
    }
