"""Asks the project's `langgraph_sdk.Priority` how urgent a thread's runs are."""

from __future__ import annotations

from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from stepgraph.server.errors import SetupError
from stepgraph.server.records.assistants import Assistant
from stepgraph.server.records.runs import RunRecord
from stepgraph.server.users import User


class ThreadPriority(BaseModel):
    """What a thread is assigned at its first run. A lower `priority` starts first."""

    model_config = ConfigDict(strict=True)

    priority: Annotated[int, Field(ge=-5, le=5), BeforeValidator(lambda given: given or 0)] = 0
    fairness_group: Annotated[
        str, Field(max_length=256), BeforeValidator(lambda given: given or "default")
    ] = "default"


class PriorityHandler:
    """The function that the project registered with `@priority.assign`."""

    def __init__(self, given: Any) -> None:
        self._given = given
        if getattr(given, "_assign_handler", None) is None:
            raise SetupError(
                "priority.path must name a Priority with an @priority.assign function."
            )

    async def assign(
        self,
        user: User | None,
        thread_id: str | None,
        thread_metadata: dict[str, Any],
        assistant: Assistant,
        run: RunRecord,
    ) -> ThreadPriority:
        """Call the function. If it raises or returns something invalid, so does this."""
        user = user or User({"identity": "", "is_authenticated": False})
        context = self._given.types.PriorityContext(
            user=user,
            permissions=user.permissions,
            thread_id=thread_id,
            thread_metadata=dict(thread_metadata),
            assistant_id=assistant.assistant_id,
            graph_id=assistant.graph_id,
            assistant_metadata=assistant.metadata,
            run_metadata=dict(run.metadata),
            cron_id=run.metadata.get("cron_id"),
        )
        return ThreadPriority.model_validate(await self._given._assign_handler(context) or {})
