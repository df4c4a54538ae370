"""The bodies of requests. A field that is `null` is taken as left out, as the clients mean it."""

from __future__ import annotations

from collections.abc import Callable
from datetime import datetime
from typing import Annotated, Any, ClassVar, Final, Generic, Literal, TypeAlias, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    Field,
    model_serializer,
    model_validator,
)

from stepgraph._json import dumps
from stepgraph.server import limits
from stepgraph.server.records.threads import Lifetime

SortKey = TypeVar("SortKey")

_MAX_INT32: Final = 2**31 - 1


def _without_nul(value: Any) -> Any:
    if rb"\u0000" in dumps(value).replace(rb"\\", b""):  # Postgres cannot search such text.
        raise ValueError("must not hold a NUL character")
    return value


def _as_list(value: Any) -> Any:
    return [value] if isinstance(value, str | dict) else value


Id = Annotated[str, Field(min_length=1, max_length=limits.ID_LENGTH, pattern=r"^[^\x00-\x1f/]+$")]
Text = Annotated[str, Field(max_length=10_000, pattern=r"^[^\x00]*$")]
Metadata = Annotated[dict[str, Any], AfterValidator(_without_nul)]
Limit = Annotated[int, Field(ge=1, le=limits.PAGE_SIZE)]
Count = Annotated[int, Field(ge=0, le=_MAX_INT32)]
Ids = Annotated[list[Id], Field(max_length=limits.PAGE_SIZE)]
Minutes = Annotated[float, Field(ge=0.001, le=limits.DELAY_SECONDS / 60)]
Names = Annotated[list[str], Field(max_length=100)]
Breakpoints: TypeAlias = Literal["*"] | list[str]
CancelAction: TypeAlias = Literal["interrupt", "rollback"]
IfExists: TypeAlias = Literal["raise", "do_nothing"]
RunStatus: TypeAlias = Literal["pending", "running", "error", "success", "timeout", "interrupted"]
StreamMode: TypeAlias = Literal[
    "values",
    "updates",
    "messages",
    "messages-tuple",
    "custom",
    "tasks",
    "checkpoints",
    "debug",
    "events",
    "tools",
]
_MetadataOptions = Annotated[
    list[Annotated[Metadata, Field(min_length=1)]], Field(max_length=100), BeforeValidator(_as_list)
]
StreamModes = Annotated[list[StreamMode], BeforeValidator(_as_list)]


class Body(BaseModel):
    """Unknown fields are not refused, so that newer clients keep working. See `unused_fields`."""

    nullable: ClassVar[
        tuple[str, ...]
    ] = ()  # The fields for which `null` has a meaning of its own.

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        return {key: each for key, each in data.items() if each is not None or key in cls.nullable}

    @classmethod
    def parts(cls, body: dict[str, Any]) -> dict[str, type[Body]]:
        """Return the models of the objects in `body` whose unused fields are reported too."""
        return {
            name: Config for name, each in cls.model_fields.items() if each.annotation is Config
        }

    def given(self) -> dict[str, Any]:
        """Return the fields that differ from their defaults."""
        return self.model_dump(exclude_defaults=True)


class Paged(Body, Generic[SortKey]):
    """A search. `select` names the fields to return."""

    limit: Limit = 10
    offset: Count = 0
    sort_by: SortKey | None = None
    sort_order: Literal["asc", "desc"] = "desc"
    select: Names = []


class Config(Body):
    """The part of a `RunnableConfig` that a client may set."""

    configurable: dict[str, Any] = {}
    metadata: Metadata = {}
    tags: list[str] = []
    run_name: Text | None = None
    recursion_limit: Annotated[int, Field(ge=1, le=_MAX_INT32)] | None = None
    max_concurrency: Annotated[int, Field(ge=1, le=1000)] | None = None
    run_timeout: Annotated[float, Field(gt=0, le=limits.DELAY_SECONDS)] | None = None
    token_budget: Annotated[int, Field(ge=1, le=2**53)] | None = None

    @model_serializer(mode="wrap")
    def _without_unset_limits(self, dump: Callable[[Config], dict[str, Any]]) -> dict[str, Any]:
        # An `Idempotency-Key` is stored with a digest of the request, which these must not change.
        unset = [name for name in ("run_timeout", "token_budget") if getattr(self, name) is None]
        return {key: value for key, value in dump(self).items() if key not in unset}


class Checkpoint(Body):
    """A checkpoint of the thread in the path, or the latest of a subgraph's namespace."""

    checkpoint_id: Id | None = None
    checkpoint_ns: Text = ""
    checkpoint_map: dict[Text, Id] | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_other_forms(cls, data: Any) -> Any:
        if isinstance(data, str):
            return {"checkpoint_id": data}
        return data.get("configurable", data) if isinstance(data, dict) else data


class AtCheckpoint(Body):
    """A request that may name a checkpoint in either of two ways."""

    checkpoint: Checkpoint = Field(default_factory=Checkpoint)
    checkpoint_id: Id | None = None

    def place(self) -> dict[str, Any]:
        """Return the keys for a config's `configurable`."""
        by_id = {"checkpoint_id": self.checkpoint_id} if self.checkpoint_id else {}
        return by_id | self.checkpoint.given()


class Send(Body):
    """A task for one node."""

    node: str
    input: Any = None


class Command(Body):
    """Sent instead of input: an answer to an interrupt, a state update, or the next nodes."""

    resume: Any = None
    update: dict[str, Any] | list[tuple[str, Any]] | None = None
    goto: str | Send | list[str | Send] | None = None


class RunOptions(Body):
    """What runs and crons have in common."""

    input: Any = None
    metadata: Metadata = {}
    config: Config = Field(default_factory=Config)
    context: dict[str, Any] = {}
    webhook: Text | None = None
    interrupt_before: Breakpoints | None = None
    interrupt_after: Breakpoints | None = None
    stream_mode: StreamModes = ["values"]
    stream_subgraphs: bool = False
    # Every stream is resumable. Left out of dumps, as an `Idempotency-Key` is stored with a digest
    # of the request, which a new field must not change.
    stream_resumable: Annotated[bool, Field(exclude=True)] = True
    multitask_strategy: Literal["reject", "interrupt", "rollback", "enqueue"] = "enqueue"
    durability: Literal["sync", "async", "exit"] | None = None
    checkpoint_during: bool | None = None


class RunCreate(RunOptions, AtCheckpoint):
    """A new run. `assistant_id` may be the name of a graph."""

    assistant_id: Id
    command: Command | None = None
    if_not_exists: Literal["create", "reject"] = "reject"
    on_disconnect: Literal["cancel", "continue"] = "continue"
    on_completion: Literal["delete", "keep"] = "delete"
    after_seconds: Annotated[float, Field(ge=0, le=limits.DELAY_SECONDS)] = 0
    strict_resume: bool = True


class BatchedRun(RunCreate):
    """A run in a batch."""

    thread_id: Id | None = None


class RunsCancel(Body):
    """The runs to cancel: some of one thread's, or all that have a status."""

    thread_id: Id | None = None
    run_ids: Ids = []
    status: Literal["pending", "running", "all"] | None = None


class CronUpdate(RunOptions):
    """Changes to a cron."""

    nullable = ("end_time",)

    schedule: Annotated[str, Field(max_length=200, pattern=r"^[ -~]+$")] = ""
    timezone: Annotated[str, Field(max_length=100, pattern=r"^[ -~]+$")] | None = None
    end_time: datetime | None = None
    enabled: bool = True
    on_run_completed: Literal["delete", "keep"] = "delete"


class CronCreate(CronUpdate):
    """A new cron."""

    assistant_id: Id
    schedule: Annotated[str, Field(max_length=200, pattern=r"^[ -~]+$")]


class CronSearch(
    Paged[
        Literal[
            "cron_id",
            "assistant_id",
            "thread_id",
            "created_at",
            "updated_at",
            "next_run_date",
            "end_time",
        ]
    ]
):
    """The crons to find or count."""

    assistant_id: Id | None = None
    thread_id: Id | None = None
    enabled: bool | None = None
    metadata: Metadata = {}


class Ttl(Body):
    """Deletes a thread, or all but its latest checkpoint, `ttl` minutes after its last use."""

    ttl: Minutes
    strategy: Literal["delete", "keep_latest"] = "delete"


class ThreadUpdate(Body):
    """Keys to add to a thread's metadata, and a new lifetime."""

    metadata: Metadata = {}
    ttl: Ttl | None = None

    def lifetime(self) -> Lifetime | None:
        """Return `ttl` as it is stored."""
        return Lifetime.in_minutes(self.ttl.ttl, self.ttl.strategy) if self.ttl else None


class StateEdit(Body):
    """Values to write as if a node had returned them."""

    values: Any = None
    command: Command | None = None
    as_node: str | None = None


class Superstep(Body):
    """Edits that make one checkpoint."""

    updates: Annotated[list[StateEdit], Field(min_length=1)]


class ThreadCreate(ThreadUpdate):
    """A new thread. `supersteps` gives it a history, by the graph in `metadata.graph_id`."""

    thread_id: Id | None = None
    if_exists: IfExists = "raise"
    supersteps: list[Superstep] = []


class ThreadSearch(
    Paged[Literal["thread_id", "status", "created_at", "updated_at", "state_updated_at"]]
):
    """The threads to find or count. `extract` maps names to paths such as `values.messages[-1]`."""

    metadata: Metadata = {}
    metadata_any: _MetadataOptions = []
    exclude_metadata: _MetadataOptions = []
    created_after: datetime | None = None
    created_before: datetime | None = None
    state_updated_after: datetime | None = None
    state_updated_before: datetime | None = None
    values: dict[str, Any] = {}
    ids: Ids = []
    status: Literal["idle", "busy", "interrupted", "error"] | None = None
    extract: Annotated[dict[str, Text], Field(max_length=10)] = {}


class ThreadsPrune(Body):
    """Threads to delete, or to cut down to their latest checkpoint."""

    thread_ids: Ids
    sync_checkpoint_delete: bool = True  # Deleting is never deferred.
    strategy: Literal["delete", "keep_latest"] = "delete"


class StateUpdate(StateEdit, AtCheckpoint):
    """An edit of a thread's state."""


class StateRead(AtCheckpoint):
    """The state to read. `select` names fields, or keys as `values.KEY`."""

    subgraphs: bool = False
    select: Names = []


class HistoryRead(Body):
    """The states to read, newest first."""

    limit: Limit = 10
    before: Checkpoint | None = None
    metadata: Metadata = {}
    checkpoint: Checkpoint = Field(default_factory=Checkpoint)
    select: Names = []


class AssistantUpdate(Body):
    """The changes that make an assistant's next version."""

    graph_id: Id = ""
    name: Text = "Untitled"
    description: Text | None = None
    config: Config = Field(default_factory=Config)
    context: dict[str, Any] = {}
    metadata: Metadata = {}


class AssistantCreate(AssistantUpdate):
    """A new assistant."""

    graph_id: Id
    assistant_id: Id | None = None
    if_exists: IfExists = "raise"


class AssistantSearch(
    Paged[Literal["assistant_id", "graph_id", "name", "created_at", "updated_at"]]
):
    """The assistants to find or count. `name` matches any part of a name, in either case."""

    metadata: Metadata = {}
    graph_id: Id | None = None
    name: Text = ""


class VersionSearch(Body):
    """The versions to list, newest first."""

    limit: Limit = 10
    offset: Count = 0
    metadata: Metadata = {}


class VersionChoice(Body):
    """The version to make current."""

    version: Count


class ItemAddress(Body):
    """Where an item is."""

    namespace: Names = []
    key: Text


class ItemPut(ItemAddress):
    """An item to store. `ttl` is in minutes."""

    value: dict[str, Any]
    index: Literal[False] | Names | None = None
    ttl: Minutes | None = None


class ItemSearch(Body):
    """The items to find."""

    namespace_prefix: Names = []
    filter: dict[str, Any] | None = None
    query: str | None = None
    limit: Limit = 10
    offset: Count = 0
    refresh_ttl: bool | None = None


class NamespaceSearch(Body):
    """The namespaces to list."""

    prefix: Names | None = None
    suffix: Names | None = None
    max_depth: Limit | None = None
    limit: Limit = 100
    offset: Count = 0
