import pytest

from jaxstack.cache import Cache


@pytest.fixture
def snapshot():
    """Every file under a folder, with its content."""
    return lambda root: {path: path.read_bytes() for path in root.rglob("*") if path.is_file()}


@pytest.fixture
def held_cache(cache):
    """For a test that works in the cache itself, and not through a command."""
    with Cache(cache).in_use():
        yield Cache(cache)
