"""What `StateGraph.compile` returns."""

from __future__ import annotations

from inspect import cleandoc
from typing import TYPE_CHECKING, Any

from langchain_core.runnables import RunnableConfig
from langchain_core.utils.pydantic import create_model_v2
from pydantic import TypeAdapter

from stepgraph.constants import ROOT, START
from stepgraph.engine.plan import Plan
from stepgraph.graph._compile import Compiler
from stepgraph.graph._schema import defaults_of, hints_of, keys_of, mapper_of, unqualified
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
        **kwargs: Any,
    ) -> None:
        self.builder = builder
        self.strict = strict
        declared = {**builder.channels, **builder.managed}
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
    if hasattr(schema, "model_json_schema"):
        return TypeAdapter(schema).json_schema()
    # Field by field, because before Python 3.12 pydantic refuses a `typing.TypedDict`.
    optional = getattr(schema, "__optional_keys__", None)
    defaults = {key: make() for key, make in defaults_of(schema).items()}
    fields = {key: (unqualified(hint), defaults.get(key, ...)) for key, hint in hints.items()}
    title = name if optional is None else schema.__name__
    described = create_model_v2(title, field_definitions=fields).model_json_schema()
    if required := [key for key in described.pop("required", ()) if key not in (optional or ())]:
        described["required"] = required
    if optional is not None and schema.__doc__:
        described["description"] = cleandoc(schema.__doc__)
    return described
