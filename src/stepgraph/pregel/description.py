"""What a compiled graph says about itself: its schemas, its subgraphs and its picture."""

from __future__ import annotations

from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, cast

from langchain_core.runnables import RunnableConfig
from langchain_core.utils.pydantic import create_model_v2
from pydantic import BaseModel, TypeAdapter

from stepgraph.channels import BaseChannel
from stepgraph.constants import TASKS
from stepgraph.engine.plan import Keys, Plan, PregelNode
from stepgraph.managed.base import ManagedValueSpec
from stepgraph.pregel.protocol import PregelProtocol
from stepgraph.pregel.subgraphs import walk
from stepgraph.types import All
from stepgraph.typing import ContextT, InputT, OutputT, StateT
from stepgraph.warnings import renamed

if TYPE_CHECKING:
    from stepgraph.drawing import Graph


class Described(PregelProtocol[StateT, ContextT, InputT, OutputT]):
    """The half of `Pregel` that runs nothing."""

    nodes: dict[str, PregelNode]
    channels: dict[str, BaseChannel | ManagedValueSpec]
    input_channels: Keys
    output_channels: Keys
    stream_channels: Keys | None
    interrupt_before_nodes: All | Sequence[str]
    interrupt_after_nodes: All | Sequence[str]
    context_schema: type[ContextT] | None
    _plan: Plan

    @property
    def stream_channels_asis(self) -> Keys:
        """The channels that streams and snapshots show."""
        return self.stream_channels or [key for key in self._plan.channels if key != TASKS]

    @property
    def stream_channels_list(self) -> Sequence[str]:
        """`stream_channels_asis`, as a list even if it is one channel."""
        keys = self.stream_channels_asis
        return [keys] if isinstance(keys, str) else keys

    @property
    def InputType(self) -> Any:
        """The type of the input, if it goes to one channel."""
        keys = self.input_channels
        return self._plan.channels[keys].UpdateType if isinstance(keys, str) else None

    @property
    def OutputType(self) -> Any:
        """The type of the output, if it comes from one channel."""
        keys = self.output_channels
        return self._plan.channels[keys].ValueType if isinstance(keys, str) else None

    def _model(self, suffix: str, keys: Sequence[str], type_attribute: str) -> type[BaseModel]:
        channels: Mapping[str, BaseChannel] = self._plan.channels
        fields = {key: (getattr(channels[key], type_attribute), None) for key in keys}
        return create_model_v2(self.get_name(suffix), field_definitions=fields)

    def get_input_schema(self, config: RunnableConfig | None = None) -> type[BaseModel]:
        """Return a pydantic model of the input."""
        if isinstance(self.input_channels, str):
            return cast("type[BaseModel]", super().get_input_schema(config))
        return self._model("Input", self.input_channels, "UpdateType")

    def get_output_schema(self, config: RunnableConfig | None = None) -> type[BaseModel]:
        """Return a pydantic model of the output."""
        if isinstance(self.output_channels, str):
            return cast("type[BaseModel]", super().get_output_schema(config))
        return self._model("Output", self.output_channels, "ValueType")

    def get_context_jsonschema(self) -> dict[str, Any] | None:
        """Return the JSON Schema of `context=`, if the graph declares one."""
        schema = self.context_schema
        return None if schema is None else TypeAdapter(schema).json_schema()

    def config_schema(self, *, include: Sequence[str] | None = None) -> type[BaseModel]:
        """Deprecated: a model of the config, with the context schema as its `configurable`."""
        renamed("config_schema", "get_context_jsonschema")
        return self._config_model(include)

    def get_config_jsonschema(self, *, include: Sequence[str] | None = None) -> dict[str, Any]:
        """Deprecated: the JSON Schema of `config_schema`."""
        renamed("get_config_jsonschema", "get_context_jsonschema")
        return self._config_model(include).model_json_schema()

    def _config_model(self, include: Sequence[str] | None) -> type[BaseModel]:
        hints = {k: v for k, v in RunnableConfig.__annotations__.items() if k in (include or ())}
        if self.context_schema is not None:
            hints["configurable"] = self.context_schema
        fields = {key: (hint, None) for key, hint in hints.items()}
        return create_model_v2(self.get_name("Config"), field_definitions=fields)

    def get_subgraphs(
        self, *, namespace: str | None = None, recurse: bool = False
    ) -> Iterator[tuple[str, PregelProtocol]]:
        """Yield `(name, graph)` for each node that is a graph or whose code names one."""
        return walk(self.nodes, namespace, recurse)

    async def aget_subgraphs(
        self, *, namespace: str | None = None, recurse: bool = False
    ) -> AsyncIterator[tuple[str, PregelProtocol]]:
        """Async form of `get_subgraphs`."""
        for found in self.get_subgraphs(namespace=namespace, recurse=recurse):
            yield found

    def get_graph(self, config: RunnableConfig | None = None, *, xray: int | bool = False) -> Graph:
        """Return the graph as something to draw. `xray` opens subgraphs: all, or to a depth."""
        from stepgraph.drawing.assembly import graph_of

        deeper = xray if isinstance(xray, bool) else xray - 1
        opened: dict[str, Any] = dict(self.get_subgraphs()) if xray else {}
        return graph_of(
            self._plan,
            interrupt_before=self.interrupt_before_nodes,
            interrupt_after=self.interrupt_after_nodes,
            subgraphs={name: each.get_graph(config, xray=deeper) for name, each in opened.items()},
        )

    async def aget_graph(
        self, config: RunnableConfig | None = None, *, xray: int | bool = False
    ) -> Graph:
        """Async form of `get_graph`."""
        return self.get_graph(config, xray=xray)

    def _repr_mimebundle_(self, **kwargs: Any) -> Any:
        return cast(Any, self.get_graph())._repr_mimebundle_(**kwargs)
