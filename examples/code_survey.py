"""Map-reduce with `Send`: measures each Python file in a folder, and ranks the longest functions.

    stepgraph run examples/code_survey.py:graph --input '{"folder": "examples"}'

Each file is a task of its own, and all of them run in one step.
"""

import ast
import operator
from pathlib import Path
from typing import Annotated, TypedDict

from stepgraph.graph import START, StateGraph
from stepgraph.types import Overwrite, Send


class Request(TypedDict):
    """The graph's input."""

    folder: str


class Survey(Request):
    """The graph's state. Parallel nodes add to `files`, so it needs a reducer."""

    paths: list[str]
    files: Annotated[list[dict], operator.add]
    report: str


def find_files(state: Request):
    """List the Python files outside hidden folders, and forget any earlier survey."""
    folder = Path(state["folder"])
    if not folder.is_dir():
        raise NotADirectoryError(f"There is no folder {folder}.")
    paths = [
        str(path)
        for path in sorted(folder.rglob("*.py"))
        if not any(part.startswith(".") for part in path.relative_to(folder).parts)
    ]
    return {"paths": paths, "files": Overwrite([])}


def fan_out(state: Survey):
    """Start one `measure` for each file."""
    return [Send("measure", path) for path in state["paths"]] or "summarise"


def measure(path: str):
    """Count one file's lines, and those of its functions."""
    source = Path(path).read_bytes()
    file = {"path": path, "lines": len(source.splitlines()), "functions": []}
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError) as error:
        return {"files": [{**file, "problem": str(error)}]}
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            file["functions"].append(
                {"name": node.name, "lines": node.end_lineno - node.lineno + 1}
            )
    return {"files": [file]}


def summarise(state: Survey):
    """Add up what all the `measure`s found."""
    files = state["files"]
    functions = [(f["lines"], f["name"], file["path"]) for file in files for f in file["functions"]]
    lines = [
        f"{len(files)} files, {sum(f['lines'] for f in files)} lines, {len(functions)} functions",
        *(f"{size} lines: {name} in {path}" for size, name, path in sorted(functions)[:-4:-1]),
        *(f"cannot parse {file['path']}: {file['problem']}" for file in files if "problem" in file),
    ]
    return {"report": "\n".join(lines)}


builder = StateGraph(Survey, input_schema=Request)
builder.add_node(find_files)
builder.add_node(measure)
builder.add_node(summarise)
builder.add_edge(START, "find_files")
builder.add_conditional_edges("find_files", fan_out, ["measure", "summarise"])
builder.add_edge("measure", "summarise")
graph = builder.compile(name="survey")
