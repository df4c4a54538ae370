"""What a compiled graph is: its settings, its schemas, its subgraphs and its picture."""

from __future__ import annotations

from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self, TypeAlias, cast

from langchain_core.runnables import RunnableConfig
from langchain_core.utils.pydantic import create_model_v2
from pydantic import BaseModel, TypeAdapter

from stepgraph.cache.base import BaseCache
from stepgraph.channels import BaseChannel, Topic
from stepgraph.constants import CONF, ERROR, INPUT, INTERRUPT, NO_WRITES, RESUME, RETURN, TASKS
from stepgraph.engine.plan import Keys, Mapper, Plan, PregelNode
from stepgraph.errors import suggest
from stepgraph.managed.base import ManagedValueSpec
from stepgraph.pregel.node_builder import NodeBuilder
from stepgraph.pregel.protocol import PregelProtocol
from stepgraph.pregel.subgraphs import walk
from stepgraph.pregel.validation import refuse_sync_timeout
from stepgraph.store.base import BaseStore
from stepgraph.types import (
    All,
    CachePolicy,
    Checkpointer,
    RetryPolicy,
    Send,
    StreamMode,
    ensure_valid_checkpointer,
)
from stepgraph.typing import ContextT, InputT, OutputT, StateT
from stepgraph.warnings import renamed

if TYPE_CHECKING:
    from stepgraph.drawing import Graph


Breakpoints: TypeAlias = All | Sequence[str]

RESERVED = frozenset(
    {INPUT, INTERRUPT, RESUME, ERROR, NO_WRITES, RETURN, CONF}
    | {"checkpoint_id", "checkpoint_ns", "checkpoint_map"}
)


class GraphBase(PregelProtocol[StateT, ContextT, InputT, OutputT]):
    """The half of `Pregel` that runs nothing: its settings, and what it says about itself."""

    name: str
    strict = False
    run_ahead = False
    _output_mapper: Mapper | None = None
    _state_mapper: Mapper | None = None

    def __init__(
        self,
        *,
        nodes: Mapping[str, PregelNode | NodeBuilder],
        channels: Mapping[str, BaseChannel | ManagedValueSpec] | None,
        input_channels: Keys,
        output_channels: Keys,
        auto_validate: bool = True,
        stream_mode: StreamMode = "values",
        stream_eager: bool = False,
        stream_channels: Keys | None = None,
        interrupt_after_nodes: Breakpoints = (),
        interrupt_before_nodes: Breakpoints = (),
        step_timeout: float | None = None,
        debug: bool | None = None,
        checkpointer: Checkpointer = None,
        store: BaseStore | None = None,
        cache: BaseCache[Any] | None = None,
        retry_policy: RetryPolicy | Sequence[RetryPolicy] = (),
        cache_policy: CachePolicy | None = None,
        context_schema: type[ContextT] | None = None,
        config: RunnableConfig | None = None,
        name: str = "LangGraph",
        stream_transformers: Sequence[Any] | None = None,
        **deprecated_kwargs: Any,
    ) -> None:
        if "config_type" in deprecated_kwargs:
            renamed("config_type", "context_schema")
        self.nodes = {key: _named(key, node) for key, node in nodes.items()}
        self.channels = dict(channels or {})
        if type(self.channels.setdefault(TASKS, Topic(Send))) is not Topic:
            raise ValueError(f"Channel name {TASKS!r} is reserved.")
        self.input_channels = input_channels
        self.output_channels = output_channels
        self.stream_mode = stream_mode
        self.stream_eager = stream_eager
        self.stream_channels = stream_channels
        self.interrupt_after_nodes = interrupt_after_nodes
        self.interrupt_before_nodes = interrupt_before_nodes
        self.step_timeout = step_timeout
        self.debug = bool(debug)
        self.checkpointer = ensure_valid_checkpointer(checkpointer)
        self.store = store
        self.cache = cache
        self.retry_policy = as_policies(retry_policy)
        self.cache_policy = cache_policy
        self.context_schema = context_schema or deprecated_kwargs.get("config_type")
        self.config = config
        self.name = name
        self.stream_transformers = tuple(stream_transformers or ())
        if auto_validate:
            self._check_names()
        self._plan = self._make_plan()

    def _make_plan(self) -> Plan:
        return Plan(self.nodes, self.channels, self.input_channels)

    def validate(self) -> Self:
        """Check the graph's names, and take up any change made to its nodes or channels."""
        self._check_names()
        self._plan = self._make_plan()
        return self

    def _check_names(self) -> None:
        """Raise `ValueError` for the first name that is reserved or unknown."""
        for kind, names in (("Channel", self.channels), ("Node", self.nodes)):
            if reserved := RESERVED.intersection(names):
                raise ValueError(f"{kind} name {min(reserved)!r} is reserved.")
        triggers: set[str] = set()
        for name, node in self.nodes.items():
            self._known_channels(node.channels, f"The input of node {name!r}")
            triggers.update(self._known_channels(node.triggers, f"A trigger of node {name!r}"))
            if node.timeout is not None:
                refuse_sync_timeout(name, node.bound)
        inputs = self._known_channels(self.input_channels, "input_channels")
        if triggers.isdisjoint((inputs,) if isinstance(inputs, str) else inputs):
            raise ValueError(f"No node is subscribed to the input channels {inputs!r}.")
        self._known_channels(self.output_channels, "output_channels")
        self._known_channels(self.stream_channels or (), "stream_channels")
        for breakpoints in (self.interrupt_before_nodes, self.interrupt_after_nodes):
            for name in () if breakpoints == "*" else breakpoints:
                if name not in self.nodes:
                    raise ValueError(f"Breakpoint {name!r} is no node.{suggest(name, self.nodes)}")

    def _known_channels(self, keys: Keys, role: str) -> Keys:
        """Return `keys`, or explain that one of them is no channel of the self."""
        for key in (keys,) if isinstance(keys, str) else keys:
            if key not in self.channels:
                hint = suggest(key, self.channels)
                raise ValueError(f"{role} names {key!r}, which the graph does not have.{hint}")
        return keys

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


def _named(name: str, node: PregelNode | NodeBuilder) -> PregelNode:
    node = node.build() if isinstance(node, NodeBuilder) else node
    return node if node.name == name else node.copy({"name": name})


def as_policies(given: RetryPolicy | Sequence[RetryPolicy] | None) -> Sequence[RetryPolicy]:
    """Return no, one or several retry policies as a sequence."""
    return (given,) if isinstance(given, RetryPolicy) else given or ()
