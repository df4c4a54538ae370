"""Lists what stepgraph promises to keep: its public names, signatures, commands and flags.

A module is public if it has `__all__` and no part of its name begins with an underscore. Its public
names are those in `__all__`. The command line and the server are used through commands and HTTP,
not imported. After a deliberate change, rewrite the listing and commit it:

    python -m tests.public_surface
"""

import dataclasses
import enum
import inspect
from importlib import import_module
from pathlib import Path

import typer.main
from typing_extensions import is_typeddict

import stepgraph
from stepgraph.cli.app import app

LISTING = Path(__file__).with_suffix(".txt")
SOURCE = Path(stepgraph.__file__).parent


def public_modules():
    for path in SOURCE.rglob("*.py"):
        parts = path.relative_to(SOURCE.parent).with_suffix("").parts
        parts = parts[:-1] if parts[-1] == "__init__" else parts
        is_private = any(part.startswith("_") or part in ("cli", "server") for part in parts)
        if not is_private and "\n__all__" in path.read_text(encoding="utf-8"):
            yield import_module(".".join(parts))


def surface():
    """Return one line for each promise."""
    exported = {
        f"{module.__name__}.{name}": getattr(module, name)
        for module in public_modules()
        for name in module.__all__
    }
    homes = {}
    for path, value in exported.items():
        if is_defined_here(value):
            is_at_home = value.__module__.split(".")[:2] == path.split(".")[:2]
            homes.setdefault(value, []).append((not is_at_home, len(path), path))
    homes = {value: min(paths)[2] for value, paths in homes.items()}
    lines = list(commands("stepgraph", typer.main.get_command(app)))
    for path, value in exported.items():
        if not is_defined_here(value):
            lines.append(f"{path} = {value!r}" if is_fixed_text(path, value) else path)
        elif homes[value] != path:
            lines.append(f"{path} is {homes[value]}")
        else:
            lines += (path + suffix for suffix in own_promises(value, homes))
    return sorted(set(lines))


def own_promises(value, homes):
    """Leave out what a class repeats of a public base, and name that base instead."""
    bases = [base for base in getattr(value, "__mro__", ())[1:] if base in homes]
    inherited = {suffix for base in bases for suffix in described("", base) if suffix[:1] == "."}
    yield from (f" subclasses {homes[base]}" for base in bases)
    yield from (suffix for suffix in described("", value) if suffix not in inherited)


def is_defined_here(value):
    return (inspect.isclass(value) or inspect.isfunction(value)) and is_ours(value)


def is_ours(value):
    return value.__module__.partition(".")[0] == "stepgraph"


def is_fixed_text(path, value):
    """Tell a key or a tag, which programs store and compare, from wording and the version."""
    return isinstance(value, str) and path.rpartition(".")[2].isupper() and " " not in value


def described(path, value):
    if inspect.isclass(value):
        yield from class_lines(path, value)
    elif inspect.isfunction(value):
        yield f"{path}{parameters(value)}{' async' * inspect.iscoroutinefunction(value)}"
    else:
        yield path


def class_lines(path, kind):
    if is_typeddict(kind):
        yield path
        yield from (f"{path}[{key!r}]" for key in kind.__annotations__)
        return
    ours = [base for base in kind.__mro__ if is_ours(base)]
    members = {name: value for base in reversed(ours) for name, value in vars(base).items()}
    if dataclasses.is_dataclass(kind):
        members |= {field.name: None for field in dataclasses.fields(kind)}
    is_called = not issubclass(kind, enum.Enum) and not getattr(kind, "_is_protocol", False)
    has_own_arguments = is_called and ("__init__" in members or "__new__" in members)
    yield path + (parameters(kind) if has_own_arguments else "")
    if issubclass(kind, BaseException):  # what `except` clauses rely on
        standard = (base for base in kind.__mro__[:-2] if not is_ours(base))
        yield from (f"{path} subclasses {base.__name__}" for base in standard)
    for name, value in members.items():
        if not name.startswith("_") and name != "model_config":
            yield from described(f"{path}.{name}", getattr(value, "__func__", value))


class Shown(str):
    __repr__ = str.__str__


def parameters(function):
    """Return a signature without annotations, whose spelling varies with Python's version."""
    plain = [
        each.replace(annotation=each.empty, default=default_of(each))
        for each in inspect.signature(function).parameters.values()
        if each.name not in ("self", "cls")
    ]
    return str(inspect.Signature(plain))


def default_of(parameter):
    is_literal = isinstance(parameter.default, str | int | float | tuple | None)
    return parameter.default if is_literal or parameter.default is parameter.empty else Shown("...")


def commands(path, command):
    yield f"$ {path}"
    arguments = [each for each in command.params if each.param_type_name == "argument"]
    if arguments:
        shown = (
            each.name.upper() if each.required else f"[{each.name.upper()}]" for each in arguments
        )
        yield f"$ {path} {' '.join(shown)}"
    for option in (each for each in command.params if each not in arguments):
        value = "" if option.is_flag else " VALUE"
        yield from (f"$ {path} {flag}{value}" for flag in (*option.opts, *option.secondary_opts))
    for name, below in getattr(command, "commands", {}).items():
        yield from commands(f"{path} {name}", below)


if __name__ == "__main__":
    LISTING.write_text("".join(f"{line}\n" for line in surface()), encoding="utf-8")
