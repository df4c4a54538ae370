"""Finds what a project and its installed packages use of LangGraph that we lack or do otherwise.

Source files are parsed and never run. Names are looked up under the alias, so the answers are the
ones that the program would get.
"""

from __future__ import annotations

import ast
import json
import os
import re
import warnings
from collections.abc import Iterable, Iterator
from functools import cache
from importlib import import_module, metadata
from importlib.util import find_spec
from pathlib import Path
from typing import Final, Literal, NamedTuple

from stepgraph import constants
from stepgraph.compat import install
from stepgraph.compat._alias import ALIAS, AliasFinder
from stepgraph.compat._names import ELSEWHERE, ENGINE_ONLY

Kind = Literal["missing", "optional", "differs"]
"""`missing` fails when it runs. `optional` is missing too, but the code expects that it may be."""


class Finding(NamedTuple):
    """One use of LangGraph. `package` is the installed distribution, or `None` for the project."""

    package: str | None
    file: str
    line: int
    kind: Kind
    message: str


# Distributions that stepgraph replaces, or that it is itself built on.
_REPLACED: Final = re.compile(
    r"stepgraph|langchain-core|"
    r"langgraph(-(prebuilt|sdk|cli|api|runtime.*|checkpoint(-(sqlite|postgres))?))?"
)
_SKIPPED_FOLDERS: Final = {"node_modules", "site-packages", "__pycache__"}
_MODULE_PATH: Final = re.compile(r"langgraph(\.\w+)+")
# Most files have none of these words, and need not be parsed.
_WORTH_READING: Final = re.compile(rb"langgraph|checkpoint|__pregel|stream_events|draw_mermaid")
_SQL: Final = re.compile(r"\s*(select|delete|insert|update|truncate)\b", re.I)
_THEIR_TABLES: Final = re.compile(
    r'\b(from|into|update|table)\s+"?(checkpoints|checkpoint_blobs|checkpoint_writes)\b', re.I
)
_SQL_SAVERS: Final = ("langgraph.checkpoint.sqlite", "langgraph.checkpoint.postgres")
_REDIS_SAVERS: Final = re.compile(r"langgraph\.checkpoint\.redis(\.aio)?(\.(Async)?RedisSaver)?")
_PATCHERS: Final = re.compile(r"patch|setattr|wrap\w*|import_module")
_ENGINE_ONLY: Final = "only fits LangGraph's own engine or tables"
_SQL_MESSAGE: Final = "SQL on LangGraph's tables, which stepgraph does not keep up to date"
_PNG_MESSAGE: Final = "draw_mermaid_png() draws with Graphviz, and needs the draw extra"
_REDIS_MESSAGE: Final = "stepgraph's own RedisSaver is used, and does not see LangGraph's threads"


def scan(paths: Iterable[Path], *, packages: bool = True) -> list[Finding]:
    """Return the findings in files and folders, and then in this environment's packages."""
    install()
    files: dict[Path, str | None] = {file: None for path in paths for file in _sources(path)}
    if packages:
        seen = {file.resolve() for file in files}
        files |= {file: name for name, file in _installed_sources() if file.resolve() not in seen}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Of old syntax and deprecated names, in others' code.
        return [finding for file in files for finding in _scan_file(file, files[file])]


def _sources(path: Path) -> Iterator[Path]:
    if not path.is_dir():
        yield path
    for folder, subfolders, names in os.walk(path):
        subfolders[:] = sorted(
            name for name in subfolders if not name.startswith(".") and name not in _SKIPPED_FOLDERS
        )
        yield from (Path(folder, n) for n in sorted(names) if n.lower().endswith((".py", ".ipynb")))


def _installed_sources() -> Iterator[tuple[str, Path]]:
    distributions = {each.name or "": each for each in metadata.distributions()}
    for name, distribution in sorted(distributions.items()):
        if not _REPLACED.fullmatch(name.lower().replace("_", "-")):
            for file in distribution.files or ():
                # What installs inside `langgraph/` is a saver or a store, with tables of its own.
                if file.suffix == ".py" and "tests" not in file.parts and file.parts[0] != ALIAS:
                    yield name, Path(str(file.locate()))


def _scan_file(file: Path, package: str | None) -> Iterator[Finding]:
    try:
        data = file.read_bytes()
        if not (ALIAS.encode() in data if package else _WORTH_READING.search(data)):
            return
        sources = list(_cells(data)) if file.suffix.lower() == ".ipynb" else [("", data)]
    except (OSError, ValueError, KeyError, TypeError) as error:
        if package is None:  # An installer may list a file that was removed on purpose.
            yield Finding(None, str(file), 1, "differs", f"not checked: {error}")
        return
    for place, source in sources:
        try:
            found = _Uses().of(ast.parse(source))
        except (SyntaxError, ValueError, RecursionError) as error:
            line = getattr(error, "lineno", None) or 1
            found = [(line, "differs", f"not checked: {error}")] if ALIAS.encode() in data else []
        yield from (Finding(package, f"{file}{place}", *each) for each in found)


def _cells(notebook: bytes) -> Iterator[tuple[str, bytes]]:
    for number, cell in enumerate(json.loads(notebook)["cells"], 1):
        source = "".join(cell["source"])
        if cell["cell_type"] == "code" and not source.startswith("%%"):
            # IPython's `%magic` and `!command` lines are not Python.
            yield f", cell {number}", re.sub(r"(?m)^(\s*)[%!].*", r"\1pass", source).encode()


@cache
def _problem(path: str) -> str | None:
    """Return what is wrong with using a dotted path such as `langgraph.types.Send`, if anything."""
    module, *rest = path.split(".")
    while rest:
        try:
            spec = find_spec(f"{module}.{rest[0]}")
        except ModuleNotFoundError:
            spec = None
        if spec is None:
            break
        if not isinstance(spec.loader, AliasFinder) and not spec.name.startswith("stepgraph."):
            return None  # Another distribution's module, which is not to be run here.
        module = f"{module}.{rest.pop(0)}"
    inner = module.partition(".")[2]
    if rest and (submodule := ELSEWHERE.get(inner, {}).get(rest[0])):
        return _problem(f"{module}.{submodule}")
    if rest and rest[0] in ENGINE_ONLY.get(inner, "").split():
        return f"{module}.{rest[0]} {_ENGINE_ONLY}"
    try:
        found = import_module(module)
        for name in rest[:2]:  # A class and its method. What lies deeper belongs to an instance.
            found = getattr(found, name)
    except ImportError as error:
        return f"{path} cannot be imported: {error}"
    except AttributeError:
        return f"{path} does not exist in stepgraph"
    if path.endswith(".TranscriptChannel"):
        return "TranscriptChannel is not supported. Use add_messages"
    return None


def _last_name(node: ast.expr) -> str:
    return str(getattr(node, "attr", None) or getattr(node, "id", ""))


class _Uses(ast.NodeVisitor):
    """Collects the findings in one syntax tree, as `(line, kind, message)`."""

    def __init__(self) -> None:
        self.found: dict[tuple[int, Kind, str], None] = {}
        self.imported: dict[str, str] = {}  # A local name, and the path in LangGraph it stands for.
        self.is_guarded = False

    def of(self, tree: ast.AST) -> list[tuple[int, Kind, str]]:
        self.visit(tree)
        return sorted(self.found)

    def lacks(self, node: ast.stmt | ast.expr, message: str | None) -> None:
        if message is not None:
            self.found[node.lineno, "optional" if self.is_guarded else "missing", message] = None

    def differs(self, node: ast.stmt | ast.expr, message: str) -> None:
        self.found[node.lineno, "differs", message] = None

    def visit_Import(self, node: ast.Import) -> None:
        for alias in node.names:
            if alias.name.partition(".")[0] == ALIAS:
                self.imported[alias.asname or ALIAS] = alias.name if alias.asname else ALIAS
                self.lacks(node, _problem(alias.name))

    def visit_ImportFrom(self, node: ast.ImportFrom) -> None:
        if node.module and not node.level and node.module.partition(".")[0] == ALIAS:
            for alias in node.names:
                path = node.module if alias.name == "*" else f"{node.module}.{alias.name}"
                if _REDIS_SAVERS.fullmatch(path):
                    self.differs(node, _REDIS_MESSAGE)
                self.lacks(node, problem := _problem(path))
                if problem is None:
                    self.imported[alias.asname or alias.name] = path

    def visit_Attribute(self, node: ast.Attribute) -> None:
        root: ast.expr = node
        names: list[str] = []
        while isinstance(root, ast.Attribute):
            names.insert(0, root.attr)
            root = root.value
        if "draw_mermaid_png" in names:
            self.differs(node, _PNG_MESSAGE)
        if not (isinstance(root, ast.Name) and root.id in self.imported):
            self.visit(root)
        elif isinstance(node.ctx, ast.Load):
            self.lacks(node, _problem(".".join([self.imported[root.id], *names])))

    def visit_Call(self, node: ast.Call) -> None:
        called = _last_name(node.func)
        arguments = [*node.args, *(keyword.value for keyword in node.keywords)]
        texts = [str(each.value) for each in arguments if isinstance(each, ast.Constant)]
        if called.endswith("stream_events") and "v3" in texts:
            self.lacks(node, f'{called}(version="v3") is not supported. Use stream(version="v2")')
        if _PATCHERS.fullmatch(called) and texts and _MODULE_PATH.fullmatch(texts[0]):
            # `patch("module.name")`, or `wrap("module", "Class.method")`.
            self.lacks(node, _problem(".".join(texts[:2]) if "wrap" in called else texts[0]))
        self.generic_visit(node)

    def visit_Constant(self, node: ast.Constant) -> None:
        if not isinstance(text := node.value, str):
            return
        if re.fullmatch(r"__pregel_\w+", text) and text not in vars(constants).values():
            self.differs(node, f"the config key {text!r} {_ENGINE_ONLY}")
        elif _SQL.match(text) and _THEIR_TABLES.search(text):
            self.differs(node, _SQL_MESSAGE)

    def visit_JoinedStr(self, node: ast.JoinedStr) -> None:
        # The table's name may be a variable, so go by the column and by the saver that is in use.
        text = "?".join(str(part.value) for part in node.values if isinstance(part, ast.Constant))
        has_saver = any(path.startswith(_SQL_SAVERS) for path in self.imported.values())
        if has_saver and _SQL.match(text) and "thread_id" in text:
            self.differs(node, _SQL_MESSAGE)
        self.generic_visit(node)

    def visit_Expr(self, node: ast.Expr) -> None:
        if not isinstance(node.value, ast.Constant):  # Skip docstrings.
            self.generic_visit(node)

    def visit_If(self, node: ast.If) -> None:
        is_for_types = _last_name(node.test) == "TYPE_CHECKING"
        for child in node.orelse if is_for_types else ast.iter_child_nodes(node):
            self.visit(child)

    def visit_Try(self, node: ast.Try) -> None:
        caught = " ".join(ast.unparse(h.type) if h.type else "Exception" for h in node.handlers)
        was_guarded = self.is_guarded
        self.is_guarded |= bool(re.search(r"\b(Import|ModuleNotFound)Error|\bException\b", caught))
        # A handler usually imports the same name from where another release keeps it.
        for child in (*node.body, *node.handlers):
            self.visit(child)
        self.is_guarded = was_guarded
        for child in (*node.orelse, *node.finalbody):
            self.visit(child)
