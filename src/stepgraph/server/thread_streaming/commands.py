"""Commands. Each one that is supported starts a run."""

from __future__ import annotations

from typing import Annotated, Any, Final, TypeVar

from pydantic import BaseModel, Field, ValidationError, model_validator

from stepgraph.engine.answers import is_id_map
from stepgraph.server import limits
from stepgraph.server.access import Access
from stepgraph.server.errors import Invalid, Refusal
from stepgraph.server.models import Body, RunCreate
from stepgraph.server.records.runs import RUNS
from stepgraph.server.records.sql import Where
from stepgraph.server.records.table import Page
from stepgraph.server.runs.intake import accept
from stepgraph.server.thread_streaming.translation import STREAM_MODES, first_seq

Model = TypeVar("Model", bound=BaseModel)

# The protocol defines these too. Each has a route that does the job.
_UNSUPPORTED: Final = {
    "state.get": "GET /threads/{thread_id}/state",
    "state.listCheckpoints": "POST /threads/{thread_id}/history",
    "state.fork": "run.start with config.configurable.checkpoint_id",
    "input.inject": "run.start with a multitask_strategy",
    "agent.getTree": "GET /threads/{thread_id}/state?subgraphs=true",
    "subscription.subscribe": "POST /threads/{thread_id}/stream/events",
    "subscription.unsubscribe": "POST /threads/{thread_id}/stream/events",
    "subscription.reconnect": "POST /threads/{thread_id}/stream/events",
}
_ERROR_CODES: Final = {401: "permission_denied", 403: "permission_denied", 422: "invalid_argument"}
_STREAMED: Final = {"stream_mode": STREAM_MODES, "stream_subgraphs": True}
_LIMITS: Final = ("recursion_limit", "max_concurrency", "run_timeout", "token_budget")


class ProtocolCommand(Body):
    """A command. The reply repeats its `id`."""

    id: Annotated[int, Field(ge=0, lt=2**53)]
    method: Annotated[str, Field(max_length=100)]
    params: dict[str, Any] = Field(default_factory=dict)

    @classmethod
    def parts(cls, body: dict[str, Any]) -> dict[str, type[Body]]:
        return {"params": RunCreate} if body["method"] == "run.start" else {}


class _Answer(BaseModel):
    interrupt_id: str
    response: Any = None

    @model_validator(mode="after")
    def _names_an_interrupt(self) -> _Answer:
        # Anything else would be taken for an answer that happens to be a dict.
        if not is_id_map({self.interrupt_id: None}):
            raise ValueError(f"interrupt_id {self.interrupt_id!r:.80} is not an interrupt's id")
        return self


class _Answers(BaseModel):
    responses: Annotated[list[_Answer], Field(min_length=1, max_length=limits.PAGE_SIZE)]


async def execute(access: Access, thread_id: str, command: ProtocolCommand) -> dict[str, Any]:
    """Carry out a command and return the reply. A refusal gets the protocol's error fields."""
    try:
        run = await accept(access, thread_id, await _run_request(access, thread_id, command))
    except Refusal as refusal:
        code = _ERROR_CODES.get(refusal.status, "unknown_error")
        fields = {"type": "error", "id": command.id, "error": code, "message": str(refusal)}
        refusal.body = fields | refusal.body
        raise
    return {
        "type": "success",
        "id": command.id,
        "result": {"run_id": run.run_id},
        "meta": {"applied_through_seq": first_seq(run.place)},
    }


async def _run_request(access: Access, thread_id: str, command: ProtocolCommand) -> RunCreate:
    method, params = command.method, command.params
    if method == "run.start":
        # Input for a paused thread starts a new turn. The protocol would have it answer the
        # interrupt, but then any chat message could approve a payment.
        return _parse(RunCreate, params | _STREAMED | {"if_not_exists": "create"})
    if method == "input.respond":
        return await _resume_request(access, thread_id, params)
    if method in _UNSUPPORTED:
        refusal = Refusal(400, f"{method} is not supported. Use {_UNSUPPORTED[method]}.")
    else:
        refusal = Refusal(400, f"There is no command {method!r}. Send run.start or input.respond.")
    refusal.body["error"] = "not_supported" if method in _UNSUPPORTED else "unknown_command"
    raise refusal


async def _resume_request(access: Access, thread_id: str, params: dict[str, Any]) -> RunCreate:
    """Return the run that answers interrupts. It has the settings of the run that asked."""
    is_batch = "responses" in params
    answers = _parse(_Answers, params).responses if is_batch else [_parse(_Answer, params)]
    await access.thread(thread_id)
    started = Where().equal(thread_id=thread_id).test("attempt > 0")
    asking = await access.server.sql.read(RUNS.search, started, Page("turn DESC", 1))
    if asking:
        assistant_id, settings = asking[0].assistant_id, asking[0].kwargs
    else:  # The thread was copied or imported, or its runs were deleted.
        graph_name = await access.graph_name(await access.thread(thread_id))
        if graph_name is None:
            raise Refusal(409, f"Thread {thread_id!r} has had no run, so it waits for no answer.")
        assistant_id, settings = graph_name, {}
    command = {
        "resume": {each.interrupt_id: each.response for each in answers},
        "update": params.get("update"),
        "goto": params.get("goto"),
    }
    given = {key: params.get(key) for key in ("config", "context", "metadata")}
    request = _parse(
        RunCreate, given | _STREAMED | {"assistant_id": assistant_id, "command": command}
    )
    # The command has no field for most settings, so a client has no way to repeat them.
    config, headers = settings.get("config", {}), access.server.config.http.configurable_headers
    kept = headers.omit(config.get("configurable", {}))
    request.config.configurable = kept | request.config.configurable
    for name in _LIMITS:
        setattr(request.config, name, getattr(request.config, name) or config.get(name))
    request.context = settings.get("context", {}) | request.context
    return request


def _parse(model: type[Model], params: dict[str, Any]) -> Model:
    try:
        return model.model_validate(params)
    except ValidationError as error:
        faults = [(("params", *each["loc"]), each["msg"]) for each in error.errors()]
        raise Invalid(faults) from None
