import pytest

from jaxstack.cache import Cache


@pytest.fixture
def held_cache(cache):
    """For a test that works in the cache itself, and not through a command."""
    with Cache(cache).in_use():
        yield Cache(cache)
