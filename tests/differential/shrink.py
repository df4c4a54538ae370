"""From a failing case to a small one that fails too."""

from dataclasses import MISSING, fields, is_dataclass, replace

from tests.differential.cases import SEND, Case


def shrink(case, fails):
    """Return a case for which `fails` holds, and of which no one simplification does."""
    skip = 0  # what could not be simplified a moment ago is tried again only at the end
    while True:
        candidates = list(_simpler_cases(case))
        order = [*range(skip, len(candidates)), *range(min(skip, len(candidates)))]
        skip = next((index for index in order if fails(candidates[index])), None)
        if skip is None:
            return case
        case = candidates[skip]


def _simpler_cases(case: Case):
    for node in case.graph.nodes:
        if node.graph:
            yield replace(case, graph=node.graph)
    yield from (each for each in _simpler(case) if each.script)


def _simpler(value):
    if is_dataclass(value):
        for field in reversed(fields(value)) if isinstance(value, Case) else fields(value):
            part = getattr(value, field.name)
            if field.default is not MISSING and part != field.default and field.name != "script":
                yield replace(value, **{field.name: field.default})
            if field.name not in ("name", "limit"):
                for each in _simpler(part):
                    if each or field.name != "nodes":
                        yield replace(value, **{field.name: each})
    elif isinstance(value, tuple):
        is_join = len(value) == 2 and isinstance(value[0], tuple) and isinstance(value[1], str)
        for index in reversed(range(0 if is_join else len(value))):
            yield value[:index] + value[index + 1 :]
        for index, item in enumerate(value):
            for each in _simpler(item):
                yield (*value[:index], each, *value[index + 1 :])
    elif isinstance(value, str) and value.startswith(SEND):
        yield value[1:]
    elif type(value) is int and value > 1:
        yield value - 1
