"""A2A's methods. The `a2a` package reads and writes the JSON-RPC, and calls these."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing, contextmanager
from typing import Any, NoReturn

from a2a import types
from a2a.server.context import ServerCallContext
from a2a.server.events import Event
from a2a.server.request_handlers import RequestHandler
from a2a.server.routes.jsonrpc_dispatcher import JsonRpcDispatcher
from a2a.utils import errors
from fastapi import Request, Response
from langchain_core.messages import messages_from_dict
from pydantic_core import from_json

from stepgraph.server import signals
from stepgraph.server.a2a.tasks import RESPONSE, Tasks, task_id_of
from stepgraph.server.access import Access
from stepgraph.server.records.assistants import Assistant
from stepgraph.server.records.runs import RUNS, RunRecord
from stepgraph.server.refusals import logged_refusal
from stepgraph.server.runs import following


async def answer(access: Access, assistant: Assistant, request: Request) -> Response:
    """Answer a request, as its caller."""
    dispatcher = JsonRpcDispatcher(_Handler(access, assistant), enable_v0_3_compat=True)
    return await dispatcher.handle_requests(request)


@contextmanager
def _as_protocol_errors() -> Iterator[None]:
    """Say what the other routes would. The package would send any error's own text."""
    try:
        yield
    except errors.A2AError:
        raise
    except Exception as error:
        refusal = logged_refusal(error)
        if refusal.status >= 500:
            raise errors.InternalError(str(refusal)) from error
        if refusal.status in (404, 409, 422):
            raise errors.InvalidParamsError(str(refusal)) from None
        raise errors.InvalidRequestError(str(refusal)) from None


class _Handler(RequestHandler):
    def __init__(self, access: Access, assistant: Assistant) -> None:
        self._access = access
        self._server = access.server
        self._tasks = Tasks(access, assistant)

    async def on_message_send(
        self, params: types.SendMessageRequest, context: ServerCallContext
    ) -> types.Task:
        with _as_protocol_errors():
            run = await self._start(params)
            if params.configuration.return_immediately:
                return await self._tasks.describe(run)
            return await self._when_ended(run)

    async def on_message_send_stream(
        self, params: types.SendMessageRequest, context: ServerCallContext
    ) -> AsyncGenerator[Event]:
        with _as_protocol_errors():
            async with aclosing(self._follow(await self._start(params))) as events:
                async for event in events:
                    yield event

    async def on_subscribe_to_task(
        self, params: types.SubscribeToTaskRequest, context: ServerCallContext
    ) -> AsyncGenerator[Event]:
        with _as_protocol_errors():
            run = await self._tasks.latest_run(params.id)
            if not run.is_open:
                task = await self._tasks.describe(run)
                if task.status.state != types.TaskState.TASK_STATE_INPUT_REQUIRED:
                    raise errors.UnsupportedOperationError(f"Task {params.id} has ended.")
                yield task
                return
            async with aclosing(self._follow(run)) as events:
                async for event in events:
                    yield event

    async def on_get_task(
        self, params: types.GetTaskRequest, context: ServerCallContext
    ) -> types.Task:
        with _as_protocol_errors():
            return await self._tasks.describe(await self._tasks.latest_run(params.id))

    async def on_cancel_task(
        self, params: types.CancelTaskRequest, context: ServerCallContext
    ) -> types.Task:
        with _as_protocol_errors():
            run = await self._tasks.latest_run(params.id, "update")
            if not run.is_open:
                raise errors.TaskNotCancelableError(f"Task {params.id} has no run to stop.")
            reason = "cancelled by a client"
            await following.cancel(self._server, run.thread_id, [run.run_id], "interrupt", reason)
            return await self._when_ended(run)

    async def _start(self, params: types.SendMessageRequest) -> RunRecord:
        if params.configuration.HasField("task_push_notification_config"):
            raise errors.PushNotificationNotSupportedError
        return await self._tasks.start(params.message)

    async def _when_ended(self, run: RunRecord) -> types.Task:
        await following.until_ended(self._server, run.run_id)
        # Not the run that was waited for: the caller may have lost the thread meanwhile.
        return await self._tasks.describe(await self._tasks.latest_run(task_id_of(run)))

    async def _follow(self, run: RunRecord) -> AsyncGenerator[Event]:
        """Yield the task, its reply as it grows, and then the whole reply and the final state."""
        ids: dict[str, Any] = {"task_id": task_id_of(run), "context_id": run.thread_id}
        working = types.TaskStatus(state=types.TaskState.TASK_STATE_WORKING)
        yield types.Task(id=ids["task_id"], context_id=run.thread_id, status=working)
        latest_id = None
        async with aclosing(self._tokens(run)) as tokens:
            async for message_id, text in tokens:
                # Each new message of the model's replaces the one before it.
                piece = types.Artifact(artifact_id=RESPONSE, parts=[types.Part(text=text)])
                yield types.TaskArtifactUpdateEvent(
                    artifact=piece, append=message_id == latest_id, **ids
                )
                latest_id = message_id
        task = await self._when_ended(run)
        for artifact in task.artifacts:
            yield types.TaskArtifactUpdateEvent(artifact=artifact, last_chunk=True, **ids)
        yield types.TaskStatusUpdateEvent(status=task.status, **ids)

    async def _tokens(self, run: RunRecord) -> AsyncGenerator[tuple[str, str]]:
        """Yield the id of a model's message and its next piece of text, until the run ends."""
        server, cursor = self._server, (run.place, 0)
        with server.signals.watch(signals.streamed(run.run_id), signals.ended(run.run_id)) as watch:
            while True:
                current = await server.sql.read(RUNS.get, run_id=run.run_id)
                while events := await server.events.after(run.thread_id, cursor, run.run_id):
                    await self._access.thread(run.thread_id)
                    cursor = events[-1].turn, events[-1].number
                    for event in events:
                        chunk = from_json(event.data)[0] if event.name == "messages" else {}
                        if chunk.get("type") in ("ai", "AIMessageChunk"):
                            [message] = messages_from_dict([{"type": chunk["type"], "data": chunk}])
                            if message.text:
                                yield chunk["id"], str(message.text)
                if current is None or not current.is_open:
                    return
                await following.is_signalled(server, watch)

    async def on_list_tasks(self, params: Any, context: ServerCallContext) -> NoReturn:
        raise errors.UnsupportedOperationError("Tasks are not listed. A context is a thread.")

    async def on_get_extended_agent_card(self, params: Any, context: ServerCallContext) -> NoReturn:
        raise errors.UnsupportedOperationError("There is no extended agent card.")

    async def _refuse_push(self, params: Any, context: ServerCallContext) -> NoReturn:
        raise errors.PushNotificationNotSupportedError

    on_create_task_push_notification_config = _refuse_push
    on_get_task_push_notification_config = _refuse_push
    on_list_task_push_notification_configs = _refuse_push
    on_delete_task_push_notification_config = _refuse_push
