"""The standard-library requirement parser agrees with `packaging`."""

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from packaging.markers import Marker
from packaging.specifiers import SpecifierSet

from jax_doctor.checks.versions import read_lock
from jax_doctor.requirements import Requirement


def joined(*parts):
    return st.tuples(*(st.sampled_from(part) if isinstance(part, list) else part for part in parts)).map(
        "".join
    )


# Few numbers, so that a version and a bound often differ only in their suffixes.
releases = joined(["", "", "", "1!"], ["1.0", "1.0.0", "1.0.1", "1.1", "1.10", "2.0", "2.0.0.0"])
public = joined(
    releases,
    ["", "", "a2", "rc1", "rc2", "-Beta.1", "c1"],
    ["", "", ".post1", ".post2", "-1"],
    ["", "", ".dev0", ".dev3"],
)
versions = joined(public, ["", "", "+cpu", "+cu12.1", "+CU12-01"])
clauses = st.one_of(
    joined(["<", ">", "<=", ">=", "~="], public),
    joined(["<", ">"], releases),
    joined(["==", "!=", "==="], versions),
    joined(["==", "!="], releases, [".*"]),
)


@settings(deadline=None, database=None, derandomize=True, max_examples=2000)
@given(versions, clauses)
@example("2.0.0rc1", "<2")
@example("1.0.post1", ">1.0")
@example("1.0+cpu", "==1.0+cu12")
def test_specifiers_agree_with_packaging(version, clause):
    assert Requirement("x", clause).allows(version) == SpecifierSet(clause).contains(
        version, prereleases=True
    )


@pytest.mark.parametrize("extra", ["", "with-cuda"])
@pytest.mark.parametrize(
    "marker",
    [
        'python_version >= "3.9"',
        "python_version < '3.10' or extra == 'with_cuda'",
        'sys_platform == "linux" and extra == "with-cuda"',
        '(os_name != "posix" or "linux" in sys_platform) and platform_machine not in "s390x"',
    ],
)
def test_markers_agree_with_packaging(marker, extra):
    assert Requirement("x", marker=marker).applies(extra) == Marker(marker).evaluate({"extra": extra})


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("ML_dtypes (>=0.2.0, <1)", Requirement("ml-dtypes", ">=0.2.0,<1")),
        ("plugin[with-cuda]<=0.7.0; extra == 'a'", Requirement("plugin", "<=0.7.0", "extra == 'a'")),
        ("tool @ https://example.org/tool?v==1", Requirement("tool")),
    ],
)
def test_requirements_are_parsed(text, expected):
    assert Requirement.parse(text) == expected


def test_a_lock_is_read_with_hashes_urls_and_markers():
    lock = (
        "# a==1\nML_dtypes==0.5.3 \\\n    --hash=sha256:00\n    # via jax\n"
        "tool @ git+https://example.org/tool@abc\ncolorama==0.4 ; os_name == 'nt' \\\n    --hash=sha256:11\n"
    )
    assert read_lock(lock) == {"ml-dtypes": "0.5.3", "tool": ""}
