"""Finds the graph that `FILE.py:NAME` or `module:NAME` names."""

from __future__ import annotations

import inspect
import os
import sys
from collections.abc import AsyncIterator, Iterator
from contextlib import AbstractAsyncContextManager as AsyncManager
from contextlib import AbstractContextManager as Manager
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from importlib import import_module, invalidate_caches
from importlib.machinery import SourceFileLoader
from importlib.util import find_spec, module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

from stepgraph import compat
from stepgraph.errors import suggest

if TYPE_CHECKING:
    from langchain_core.runnables import RunnableConfig

    from stepgraph.pregel import Pregel


class LoadError(Exception):
    """The file, module or name is not there, or is not a graph."""


def load_object(spec: str, *, root: str | os.PathLike[str] = ".", alias: bool = True) -> Any:
    """Import what `spec` names. Whatever the imported code raises passes through.

    A file gets the name that `import` would give it, so classes in saved state are found again.

    Args:
        spec: `FILE.py:NAME` or `module:NAME`. `NAME` may be left out where there is one graph.
        root: The folder that a relative path starts from. Its modules can be imported.
        alias: Call `compat.install()` first, so that code written for LangGraph loads unchanged.
    """
    source, colon, name = spec.strip().rpartition(":")
    if not colon or "/" in name or "\\" in name:  # The colon, if any, follows a drive letter.
        source, name = spec.strip(), ""
    if not source:
        raise LoadError(f"{spec!r} names no file. Write FILE.py:NAME or module:NAME.")
    if alias and "langgraph" not in sys.modules:
        compat.install()
    folder = Path(root).resolve()
    _make_importable(folder)
    if source.lower().endswith(".py") or not all(map(str.isidentifier, source.split("."))):
        module = _import_file(folder / os.path.expanduser(source), source)
    else:
        module = _import_module(source)
    return _attribute(module, name, source) if name else _only_graph(module, source)


def load_graph(
    spec: str, *, root: str | os.PathLike[str] = ".", alias: bool = True
) -> Pregel[Any, Any, Any, Any]:
    """Return the compiled graph for `spec`, to look at. To run it, use `open_graph`.

    A factory that is a context manager has been left again by the time this returns.
    """
    with open_graph_sync(load_object(spec, root=root, alias=alias)) as graph:
        return graph


@contextmanager
def open_graph_sync(
    target: Any, config: RunnableConfig | None = None
) -> Iterator[Pregel[Any, Any, Any, Any]]:
    """`open_graph` with no event loop running. An async factory's loop ends before the block."""
    import asyncio

    made = _call_factory(target, config or {}) if is_factory(target) else target

    async def opened() -> Pregel[Any, Any, Any, Any]:
        async with open_graph(lambda: made) as graph:
            return graph

    if isinstance(made, Manager):
        with made as graph:
            yield _compiled(graph)
    elif inspect.isawaitable(made) or isinstance(made, AsyncManager):
        yield asyncio.run(opened())
    else:
        yield _compiled(made)


@asynccontextmanager
async def open_graph(
    target: Any, config: RunnableConfig | None = None
) -> AsyncIterator[Pregel[Any, Any, Any, Any]]:
    """Open the compiled graph for a compiled graph, a builder, or a factory of either.

    A factory may take `config`, may be async, and may be a context manager of either kind.
    """
    async with AsyncExitStack() as stack:
        made = _call_factory(target, config or {}) if is_factory(target) else target
        yield _compiled(await entered(stack, await made if inspect.isawaitable(made) else made))


async def entered(stack: AsyncExitStack, made: Any) -> Any:
    """Enter a context manager of either kind on `stack`. Return anything else as it is."""
    if isinstance(made, AsyncManager):
        return await stack.enter_async_context(made)
    return stack.enter_context(made) if isinstance(made, Manager) else made


def is_factory(target: Any) -> bool:
    """Tell whether `target` must be called to get a graph."""
    return callable(target) and not _is_graph(target)


def _is_graph(value: Any) -> bool:
    from stepgraph.graph import StateGraph
    from stepgraph.pregel import Pregel

    return isinstance(value, Pregel | StateGraph)


def _call_factory(factory: Any, config: RunnableConfig) -> Any:
    needed = [
        each
        for each in inspect.signature(factory).parameters.values()
        if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
        and (each.default is each.empty or each.name == "config")
    ]
    if not needed:
        return factory()
    if len(needed) == 1 and needed[0].name != "state":
        only, config = needed[0], {"configurable": {}, **config}
        is_positional = only.kind is only.POSITIONAL_ONLY
        return factory(config) if is_positional else factory(**{only.name: config})
    raise LoadError(
        f"{getattr(factory, '__name__', factory)} takes {', '.join(p.name for p in needed)}. "
        "Name a graph, or a function that returns one and takes no argument or only `config`."
    )


def _compiled(value: Any) -> Pregel[Any, Any, Any, Any]:
    from stepgraph.graph import StateGraph
    from stepgraph.pregel import Pregel

    if isinstance(value, StateGraph):
        return value.compile()
    if isinstance(value, Pregel):
        return value
    if type(value).__module__.startswith("langgraph."):
        raise LoadError(
            "This graph was built by the real LangGraph, which was imported before it could be "
            "replaced. Call stepgraph.compat.install() at the start of the program."
        )
    raise LoadError(
        f"Expected a graph, a StateGraph or a function that returns one; got a value of type "
        f"{type(value).__name__}."
    )


def _attribute(module: ModuleType, name: str, source: str) -> Any:
    found: Any = module
    for part in name.split("."):
        if not hasattr(found, part):
            graphs = ", ".join(_graphs_in(module))
            hint = suggest(part, dir(found)) or (graphs and f" Its graphs: {graphs}.")
            raise LoadError(f"{source} has nothing named {name!r}.{hint}")
        found = getattr(found, part)
    return found


def _graphs_in(module: ModuleType) -> dict[str, Any]:
    """Return a module's compiled graphs or, if it has none, its builders."""
    graphs = {name: value for name, value in vars(module).items() if _is_graph(value)}
    return {name: each for name, each in graphs.items() if hasattr(each, "invoke")} or graphs


def _only_graph(module: ModuleType, source: str) -> Any:
    graphs = _graphs_in(module)
    if len(set(graphs.values())) == 1:
        return graphs.popitem()[1]
    found = f"several graphs: {', '.join(graphs)}" if graphs else "no graph at its top level"
    raise LoadError(f"{source} has {found}. Say what to use, as in {source}:NAME.")


def _make_importable(folder: Path) -> None:
    if str(folder) not in sys.path:
        sys.path.insert(0, str(folder))
    invalidate_caches()


def _import_module(name: str) -> ModuleType:
    try:
        return import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise  # The module is there, and lacks something that it imports.
        raise LoadError(f"There is no module {name!r}. For a file, write FILE.py:NAME.") from None


def _import_file(path: Path, source: str) -> ModuleType:
    if not path.is_file():
        neighbours = (each.name for each in path.parent.glob("*.py"))
        raise LoadError(f"There is no file {source}.{suggest(path.name, neighbours)}")
    path = path.resolve()
    top = path.parent
    while (top / "__init__.py").is_file() and top.name.isidentifier():
        top = top.parent
    _make_importable(top)
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))  # Last, so that a package's files hide no library.
    parts = [part for part in path.relative_to(top).with_suffix("").parts if part != "__init__"]
    if _imports_from(parts[0], top):
        return import_module(".".join(parts))
    return _import_under_free_name(path, source)


def _imports_from(name: str, folder: Path) -> bool:
    """Tell whether `import name` finds the module or package of that name in `folder`."""
    spec = None if "." in name or name == "__main__" else find_spec(name)
    homes = (folder / f"{name}.py", folder / name / "__init__.py")
    return spec is not None and spec.origin is not None and Path(spec.origin).resolve() in homes


def _import_under_free_name(path: Path, source: str) -> ModuleType:
    """Import a file whose own name is taken, under one that starts with its folder's."""
    name = path.stem
    for folder in reversed(path.parent.parts):
        name = f"{folder}_{name}".replace(".", "_")
        if name not in sys.modules:
            break
        if sys.modules[name].__file__ == str(path):
            return sys.modules[name]
    spec = spec_from_file_location(name, path, loader=SourceFileLoader(name, str(path)))
    if spec is None or spec.loader is None or path.suffix.lower() != ".py":
        raise LoadError(f"{source} is not a Python file.")
    module = sys.modules[name] = module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise
    return module
