"""stacks.yaml -> Stack."""

from jaxstack.matrix.expand import load, parse
from jaxstack.matrix.stack import Matrix, Stack

__all__ = ["Matrix", "Stack", "load", "parse"]
