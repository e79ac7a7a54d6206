"""The standard-library requirement parser agrees with `packaging`."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from packaging.markers import Marker
from packaging.specifiers import SpecifierSet

from jax_doctor.checks.versions import read_lock
from jax_doctor.requirements import Requirement

releases = st.lists(st.integers(0, 11).map(str), min_size=2, max_size=4).map(".".join)
versions = st.tuples(releases, st.sampled_from(["", "rc1", "a2", ".dev3", ".post1", "rc1.dev1"])).map("".join)
clauses = st.one_of(
    st.tuples(st.sampled_from(["==", "!=", ">=", "<="]), versions).map("".join),
    st.tuples(st.sampled_from(["==", "!="]), releases, st.just(".*")).map("".join),
    releases.map("~={}".format),
)


@settings(deadline=None, database=None, derandomize=True, max_examples=500)
@given(versions, clauses)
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
