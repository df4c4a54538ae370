"""A2A's tasks, kept as ordinary runs.

A context is a thread. A task is the run that a message starts, together with the runs that answer
its interrupts, and each of them has the task's id in its metadata. The task's state is worked out
from the latest. Nothing else is stored, so a task outlives the process that began it.
"""

from __future__ import annotations

from typing import Any, Final
from uuid import uuid4

from a2a.types import Artifact, Message, Part, Role, Task, TaskState, TaskStatus
from a2a.utils.errors import InvalidParamsError, TaskNotFoundError, UnsupportedOperationError
from google.protobuf.json_format import MessageToDict
from pydantic import TypeAdapter, ValidationError

from stepgraph.constants import CONF
from stepgraph.server.a2a import parts
from stepgraph.server.access import Access
from stepgraph.server.errors import Refusal
from stepgraph.server.graphs import field_names
from stepgraph.server.models import Id, RunCreate
from stepgraph.server.records.assistants import Assistant
from stepgraph.server.records.runs import RUNS, RunRecord
from stepgraph.server.records.sql import Where
from stepgraph.server.records.table import Page
from stepgraph.server.runs import following
from stepgraph.server.runs.intake import accept
from stepgraph.types import StateSnapshot

RESPONSE: Final = "response"  # The id of a task's one artifact.

_TASK_KEY: Final = "a2a_task_id"
_IDS: Final[TypeAdapter[str]] = TypeAdapter(Id)


def task_id_of(run: RunRecord) -> str:
    """Return the id of the task that a run belongs to."""
    return str(run.metadata[_TASK_KEY])


class Tasks:
    """One caller's tasks with one assistant."""

    def __init__(self, access: Access, assistant: Assistant) -> None:
        self._access = access
        self._assistant = assistant

    async def latest_run(self, task_id: str, action: str = "read") -> RunRecord:
        """Return a task's latest run, if the caller may do `action` on its thread."""
        missing = TaskNotFoundError(f"There is no task {task_id!r:.300}.")
        thread_id, _, own_part = task_id.rpartition(":")
        try:
            _IDS.validate_python(own_part)
            value = {"action": "interrupt"} if action == "update" else None
            await self._access.thread(_IDS.validate_python(thread_id), action, value)
        except ValidationError:
            raise missing from None
        except Refusal as refusal:
            raise missing if refusal.status == 404 else refusal from None
        where = Where().equal(thread_id=thread_id, assistant_id=self._assistant.assistant_id)
        where.metadata({_TASK_KEY: task_id})
        found = await self._access.server.sql.read(RUNS.search, where, Page("place DESC", 1))
        if not found:
            raise missing
        return found[0]

    async def start(self, message: Message) -> RunRecord:
        """Start the run for a message: a new task's first, or the answer to a task's question."""
        if not message.parts:
            raise InvalidParamsError("The message has no parts.")
        if message.task_id:
            thread_id, fields = await self._answering(message)
        else:
            try:
                thread_id = _IDS.validate_python(message.context_id or str(uuid4()))
            except ValidationError as error:
                raise InvalidParamsError(f"contextId: {error.errors()[0]['msg']}.") from None
            async with self._access.graph_of_assistant(self._assistant) as graph:
                keys = field_names(getattr(getattr(graph, "builder", None), "input_schema", None))
            fields = {"input": parts.graph_input(message.parts, keys), "if_not_exists": "create"}
        task_id = message.task_id or f"{thread_id}:{uuid4()}"
        try:
            request = RunCreate(
                assistant_id=self._assistant.assistant_id,
                metadata=MessageToDict(message.metadata) | {_TASK_KEY: task_id},
                stream_mode=["messages-tuple"],
                **fields,
            )
        except ValidationError as error:
            raise InvalidParamsError(f"metadata: {error.errors()[0]['msg']}.") from None
        return await accept(self._access, thread_id, request)

    async def _answering(self, message: Message) -> tuple[str, dict[str, Any]]:
        run = await self.latest_run(message.task_id)
        if message.context_id not in ("", run.thread_id):
            raise InvalidParamsError(f"Task {message.task_id} is not in that contextId.")
        state = (await self.describe(run)).status.state
        if state != TaskState.TASK_STATE_INPUT_REQUIRED:
            raise UnsupportedOperationError(
                f"Task {message.task_id} is not waiting for input ({TaskState.Name(state)}). "
                "To go on with the conversation, send its contextId and no taskId."
            )
        # With the checkpoint, the answer is refused if the thread moves on before it is stored.
        fields: dict[str, Any] = {"checkpoint_id": run.checkpoint_id}
        if (await self._final_state(run)).interrupts:
            fields["command"] = {"resume": parts.answer(message.parts)}
        return run.thread_id, fields

    async def describe(self, run: RunRecord) -> Task:
        """Return the task as its latest run leaves it."""
        task = Task(id=task_id_of(run), context_id=run.thread_id)
        state, said = await self._state(run)
        task.status.CopyFrom(TaskStatus(state=state))
        task.status.timestamp.FromNanoseconds(run.updated)
        if said:
            message = Message(message_id=run.run_id, role=Role.ROLE_AGENT, parts=said)
            message.task_id, message.context_id = task.id, task.context_id
            task.status.message.CopyFrom(message)
        if state == TaskState.TASK_STATE_COMPLETED:
            output = parts.output_parts(await following.output_of(self._access, run))
            task.artifacts.append(Artifact(artifact_id=RESPONSE, name=RESPONSE, parts=output))
        return task

    async def _state(self, run: RunRecord) -> tuple[TaskState, list[Part]]:
        if run.status == "pending":
            return TaskState.TASK_STATE_SUBMITTED, []
        if run.is_open:
            return TaskState.TASK_STATE_WORKING, []
        if run.status == "interrupted":
            return TaskState.TASK_STATE_CANCELED, []
        if run.status != "success":
            why = f"{run.error['error']}: {run.error['message']}" if run.error else run.status
            return TaskState.TASK_STATE_FAILED, [Part(text=why)]
        final = await self._final_state(run)
        if not final.next and not final.interrupts:
            return TaskState.TASK_STATE_COMPLETED, []
        if (await self._access.thread(run.thread_id)).checkpoint_id != run.checkpoint_id:
            why = "The conversation went on without this task."
            return TaskState.TASK_STATE_CANCELED, [Part(text=why)]
        return TaskState.TASK_STATE_INPUT_REQUIRED, parts.question_parts(final.interrupts)

    async def _final_state(self, run: RunRecord) -> StateSnapshot:
        thread = await self._access.thread(run.thread_id)
        place = {"thread_id": run.thread_id}
        if run.checkpoint_id not in (None, thread.checkpoint_id):
            place["checkpoint_id"] = str(run.checkpoint_id)
        graphs, user = self._access.server.graphs, self._access.user
        async with graphs.open(run.graph_id, "threads.read", user, run.kwargs) as graph:
            return await graph.aget_state({CONF: place})
