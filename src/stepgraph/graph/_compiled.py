"""What `StateGraph.compile` returns."""

from __future__ import annotations

import typing
from types import NoneType, UnionType
from typing import TYPE_CHECKING, Annotated, Any, cast, get_args, get_origin

from langchain_core.runnables import RunnableConfig
from langchain_core.utils.pydantic import create_model_v2
from pydantic import TypeAdapter
from typing_extensions import TypedDict, is_typeddict

from stepgraph.constants import ROOT, START
from stepgraph.engine.migration import Migrations, checked_migrations
from stepgraph.engine.plan import Plan
from stepgraph.engine.renaming import Renaming
from stepgraph.graph._compile import Compiler
from stepgraph.graph._schema import Channels, defaults_of, hints_of, keys_of, mapper_of
from stepgraph.graph._strict import WriteChecker
from stepgraph.graph._writes import Collector
from stepgraph.pregel import Pregel
from stepgraph.typing import ContextT, InputT, OutputT, StateT

if TYPE_CHECKING:
    from stepgraph.graph.state import StateGraph


class CompiledStateGraph(Pregel[StateT, ContextT, InputT, OutputT]):
    """A `StateGraph` that can run. `builder` is the graph it was compiled from."""

    def __init__(
        self,
        *,
        builder: StateGraph[StateT, ContextT, InputT, OutputT],
        strict: bool = False,
        version: int = 1,
        migrations: Migrations | None = None,
        **kwargs: Any,
    ) -> None:
        self.builder = builder
        self.strict = strict
        self.version = version
        self._migrations = checked_migrations(version, migrations, builder.nodes)
        declared: Channels = {**builder.channels, **builder.managed}
        inputs = builder.schemas[builder.input_schema]
        self._collector = Collector(declared, inputs, builder.state_schema, builder.input_schema)
        if strict:
            self._collector.check = WriteChecker(declared, builder.state_schema)
        self._output_mapper = mapper_of(builder.output_schema)
        self._state_mapper = mapper_of(builder.state_schema)
        compiled = Compiler(builder, self._collector)
        super().__init__(
            nodes=compiled.nodes,
            channels=compiled.channels,
            input_channels=START,
            output_channels=keys_of(builder.schemas[builder.output_schema], managed=False),
            stream_channels=keys_of(declared, managed=False),
            stream_mode="updates",
            context_schema=builder.context_schema,
            **kwargs,
        )

    def _make_plan(self) -> Plan:
        plan = super()._make_plan()
        plan.version, plan.migrations = self.version, self._migrations
        renames = [each.renamed_nodes for each in self._migrations.values()]
        for since in range(len(renames)):
            for old, new in Renaming.composed(renames[since:]).items():
                if (node := self.nodes.get(new)) is not None and old not in self.nodes:
                    node.former_names = (*node.former_names, old)
        plan.prepare_input = self._collector.prepare_input
        plan.prepare_writes = self._collector.prepare_writes
        return plan

    def get_input_jsonschema(self, config: RunnableConfig | None = None) -> dict[str, Any]:
        """Return the JSON Schema of the input."""
        return _json_schema(self.builder.input_schema, self.get_name("Input"))

    def get_output_jsonschema(self, config: RunnableConfig | None = None) -> dict[str, Any]:
        """Return the JSON Schema of the output."""
        return _json_schema(self.builder.output_schema, self.get_name("Output"))


def _json_schema(schema: Any, name: str) -> dict[str, Any]:
    hints = hints_of(schema)
    if ROOT in hints:
        return create_model_v2(name, root=schema).model_json_schema()
    origin = get_origin(schema) or schema
    if typing.is_typeddict(origin):  # which pydantic refuses before Python 3.12
        schema = cast(Any, TypedDict)(origin.__name__, hints)
        schema.__required_keys__, schema.__doc__ = origin.__required_keys__, origin.__doc__
    if is_typeddict(origin) or hasattr(schema, "model_json_schema"):
        return TypeAdapter(schema).json_schema()
    defaults = {key: make() for key, make in defaults_of(schema).items()}
    fields = {
        key: (hint, defaults.get(key, None if _allows_none(hint) else ...))
        for key, hint in hints.items()
    }
    return create_model_v2(name, field_definitions=fields).model_json_schema()


def _allows_none(hint: Any) -> bool:
    origin, arguments = get_origin(hint), get_args(hint)
    if origin is Annotated:
        return _allows_none(arguments[0])
    return origin in (typing.Union, UnionType) and NoneType in arguments
