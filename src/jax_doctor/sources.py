"""Finds the uses of other packages in Python files and notebooks, without running them."""

from __future__ import annotations

import ast
import json
import re
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePath

JAX = frozenset({"jax"})
_TEST = re.compile(r"(?:.*_)?tests?|tests?_.*|testing|conftest")
_GUARD_WORDS = re.compile(r"hasattr|getattr|version|signature|TYPE_CHECKING|find_spec", re.IGNORECASE)
_CAUGHT = re.compile(r"AttributeError|ImportError|ModuleNotFoundError|TypeError|\b(?:Base)?Exception")
_MAGIC = re.compile(r"^(\s*)(?:\w+\s*=\s*)?[%!](?!=).*", re.MULTILINE)
_FOREIGN_CELL = re.compile(r"\s*%%(?!time|capture)")
_CHANGES_CONTEXT = (ast.stmt, ast.IfExp, ast.BoolOp, ast.Lambda, ast.arg, ast.Module, ast.ExceptHandler)
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)


@dataclass(frozen=True)
class Use:
    """A dotted name from another package, with the keywords that it is called with."""

    place: str
    name: str
    keywords: tuple[str, ...] = ()
    swallowed: bool = False
    """An import whose failure is caught, with nothing imported or defined in its place."""
    conditional: bool = False
    """It is in a branch or an error handler, so that calling its function need not reach it."""
    within: str = ""
    """The function or class at the top of the file that it is in."""
    in_function: bool = False
    """`within` is a function, and the use is in its own body."""


def is_test(path: PurePath) -> bool:
    return any(_TEST.fullmatch(part) for part in (*path.parent.parts, path.stem))


def find_uses(path: Path, roots: Container[str] = JAX, skipped: list[str] | None = None) -> list[Use]:
    """A file's unguarded uses of these top-level modules. Cells that cannot be parsed are added to `skipped`.

    Raises OSError, SyntaxError or ValueError if the file cannot be read.
    """
    source = path.read_bytes()
    if roots is JAX and b"jax" not in source:
        return []
    finder = _Finder(roots)
    if path.suffix != ".ipynb":
        finder.read(f"{path}:", ast.parse(source))
        return finder.found
    for number, code in _cells(source):
        try:
            tree = ast.parse(code)
        except SyntaxError:
            try:
                tree = ast.parse(_MAGIC.sub(r"\1pass", code))
            except SyntaxError:
                if skipped is not None:
                    skipped.append(f"{path}:cell {number}")
                continue  # The other cells still run.
        finder.read(f"{path}:cell {number}:", tree)
    return finder.found


def _cells(notebook: bytes) -> Iterator[tuple[int, str]]:
    try:
        for number, cell in enumerate(json.loads(notebook)["cells"], 1):
            if cell["cell_type"] == "code" and not _FOREIGN_CELL.match(code := "".join(cell["source"])):
                yield number, code
    except (KeyError, TypeError) as error:
        raise ValueError("not a notebook") from error


class _Finder(ast.NodeVisitor):
    def __init__(self, roots: Container[str]) -> None:
        self._roots = roots
        self.found: list[Use] = []
        self._prefix = ""
        self._aliases: dict[str, str] = {}
        self._flags: set[str] = set()
        """Variables that hold the result of a version or feature test."""
        self._patched: set[str] = set()
        self._guarded = False
        self._conditional = False
        self._depth = 0
        """1 in a function at the top of the file, and more in a method or a nested function."""
        self._within = ""
        self._lazy_annotations = False

    def read(self, prefix: str, tree: ast.Module) -> None:
        self._prefix = prefix
        self.visit(tree)

    def visit(self, node: ast.AST) -> None:
        # Half of all nodes are leaves, and NodeVisitor's own dispatch is slow.
        kind = type(node)
        if kind not in _LEAVES:
            _VISITORS.get(kind, _Finder.generic_visit)(self, node)

    def _note(self, node: ast.expr | ast.stmt, name: str, keywords: tuple[str, ...] = ()) -> None:
        if not self._guarded and name not in self._patched:
            place, in_function = f"{self._prefix}{node.lineno}", self._depth == 1
            self.found.append(Use(place, name, keywords, False, self._conditional, self._within, in_function))

    def _dotted(self, node: ast.expr) -> str | None:
        if isinstance(node, ast.Attribute):
            parent = self._dotted(node.value)
            return parent and f"{parent}.{node.attr}"
        return self._aliases.get(node.id) if isinstance(node, ast.Name) else None

    def _is_guard(self, test: ast.AST) -> bool:
        words = _words(test)
        return bool(_GUARD_WORDS.search(words)) or not self._flags.isdisjoint(words.split())

    def _visit_all(self, nodes: Sequence[ast.AST], guarded: bool) -> None:
        outer = self._guarded
        self._guarded = outer or guarded
        for node in nodes:
            self.visit(node)
            # What follows `if hasattr(...): return ...` is the other branch.
            if isinstance(node, (ast.If, ast.Try)) and self._leaves_early(node):
                self._guarded = True
        self._guarded = outer

    def _leaves_early(self, node: ast.If | ast.Try) -> bool:
        if isinstance(node, ast.Try):
            return isinstance(node.body[-1], ast.Return) and _catches(node)
        return isinstance(node.body[-1], (ast.Return, ast.Continue)) and self._is_guard(node.test)

    def visit_ListComp(self, node: ast.AST) -> None:
        # Its variables hide imported names, so the `for` clauses, which come last in the tree, go first.
        children = sorted(ast.iter_child_nodes(node), key=lambda child: type(child) is not ast.comprehension)
        aliases, self._aliases = self._aliases, dict(self._aliases)
        self._visit_all(children, False)
        self._aliases = aliases

    visit_SetComp = visit_DictComp = visit_GeneratorExp = visit_ListComp

    def generic_visit(self, node: ast.AST) -> None:
        children = list(ast.iter_child_nodes(node))
        if not isinstance(node, _CHANGES_CONTEXT):
            for child in children:
                self.visit(child)
            return
        if self._lazy_annotations or (self._depth and isinstance(node, ast.AnnAssign)):
            hints = (getattr(node, "annotation", None), getattr(node, "returns", None))
            children = [child for child in children if child not in hints]
        outer = self._aliases, self._conditional, self._depth, self._within
        self._conditional |= isinstance(node, (ast.If, ast.IfExp, ast.BoolOp, ast.ExceptHandler))
        self._within = self._within or getattr(node, "name", None) or ""
        if isinstance(node, _FUNCTIONS):
            hidden = _parameters(node.args)
            self._aliases = {name: target for name, target in self._aliases.items() if name not in hidden}
            self._depth += 1 if self._within == getattr(node, "name", None) else 2
        self._visit_all(children, self._guards_its_body(node))
        self._aliases, self._conditional, self._depth, self._within = outer
        self._aliases.pop(getattr(node, "name", ""), None)  # A function or class of an imported name.

    def _guards_its_body(self, node: ast.AST) -> bool:
        if isinstance(node, ast.With):
            return any(re.search(r"suppress|[Rr]aises", _words(item)) for item in node.items)
        if isinstance(node, (ast.If, ast.IfExp)):
            return self._is_guard(node.test)
        return isinstance(node, ast.BoolOp) and self._is_guard(node)

    def visit_Try(self, node: ast.Try) -> None:
        if guarded := _catches(node):
            # `except ImportError: HAS_X = False` makes a flag too.
            names = [part for each in node.handlers for part in ast.walk(each) if isinstance(part, ast.Name)]
            self._flags.update(name.id for name in names if isinstance(name.ctx, ast.Store))
            if not self._guarded and not any(map(_has_fallback, node.handlers)):
                self._note_swallowed(node.body)
        self._visit_all([*node.body, *node.handlers, *node.orelse], guarded)
        self._visit_all(node.finalbody, False)

    def _note_swallowed(self, body: list[ast.stmt]) -> None:
        start = len(self.found)
        for statement in body:
            if isinstance(statement, (ast.Import, ast.ImportFrom)):
                self.visit(statement)
        self.found[start:] = [replace(use, swallowed=True) for use in self.found[start:]]

    def visit_Import(self, node: ast.Import) -> None:
        for alias in node.names:
            package = alias.name.partition(".")[0]
            self._bind(alias.asname or package, alias.name if alias.asname else package)
            if package in self._roots:
                self._note(node, alias.name)

    def _bind(self, name: str, target: str) -> None:
        # A guarded import has a fallback under the same name, unless jax as a whole is optional.
        certain = not self._guarded and self._aliases.get(name, target) == target
        if target and target.partition(".")[0] in self._roots and (certain or target in ("jax", "jax.numpy")):
            self._aliases[name] = target
        else:
            self._aliases.pop(name, None)

    def visit_ImportFrom(self, node: ast.ImportFrom) -> None:
        wanted = not node.level and (node.module or "").partition(".")[0] in self._roots
        for alias in node.names:
            self._lazy_annotations |= (node.module, alias.name) == ("__future__", "annotations")
            self._bind(alias.asname or alias.name, f"{node.module}.{alias.name}" if wanted else "")
            if wanted and alias.name != "*":
                self._note(node, f"{node.module}.{alias.name}")

    def visit_Assign(self, node: ast.Assign) -> None:
        self._visit_all([node.value, *node.targets], False)
        if self._is_guard(node.value):
            self._flags.update(target.id for target in node.targets if isinstance(target, ast.Name))

    def visit_Name(self, node: ast.Name) -> None:
        if isinstance(node.ctx, ast.Store):
            self._aliases.pop(node.id, None)

    def visit_Attribute(self, node: ast.Attribute) -> None:
        name = self._dotted(node)
        if not name:
            self.visit(node.value)
        elif isinstance(node.ctx, ast.Load):
            self._note(node, name)
        else:
            self._patched.add(name)

    def visit_Call(self, node: ast.Call) -> None:
        callee = node.func
        if node.args and getattr(callee, "attr", getattr(callee, "id", "")) == "partial":
            callee = node.args[0]
        keywords = tuple(keyword.arg for keyword in node.keywords if keyword.arg)
        if keywords and (name := self._dotted(callee)):
            self._note(node, name, keywords)
        self.generic_visit(node)


_LEAVES = {ast.Constant, ast.Load, ast.Store, *ast.operator.__subclasses__(), *ast.cmpop.__subclasses__()}
_VISITORS = {getattr(ast, name[6:]): method for name, method in vars(_Finder).items() if name[:6] == "visit_"}


def _parameters(arguments: ast.arguments) -> set[str]:
    return {node.arg for node in ast.walk(arguments) if isinstance(node, ast.arg)}


def _words(node: ast.AST) -> str:
    return " ".join(getattr(part, "id", None) or getattr(part, "attr", "") for part in ast.walk(node))


def _has_fallback(handler: ast.ExceptHandler) -> bool:
    """Whether it does more than set a flag, log or raise."""
    return any(
        isinstance(node, (ast.Import, ast.ImportFrom, ast.FunctionDef, ast.ClassDef, ast.Return))
        or (isinstance(node, ast.Assign) and not isinstance(node.value, ast.Constant))
        for node in ast.walk(handler)
    )


def _catches(node: ast.Try) -> bool:
    return any(not handler.type or _CAUGHT.search(ast.unparse(handler.type)) for handler in node.handlers)
