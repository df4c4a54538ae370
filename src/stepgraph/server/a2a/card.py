"""An assistant's agent card."""

from __future__ import annotations

from typing import Any, Final

from a2a import types
from a2a.server.request_handlers.response_helpers import agent_card_to_dict

from stepgraph.server.records.assistants import Assistant

_MEDIA_TYPES: Final = ["text/plain", "application/json"]


def describe(assistant: Assistant, url: str, auth_kind: str) -> dict[str, Any]:
    """Return the card as JSON, with the fields of both versions of the protocol."""
    description = assistant.description or f"Runs the assistant {assistant.name}."
    skill = types.AgentSkill(
        id=assistant.assistant_id,
        name=assistant.name,
        description=description,
        tags=[assistant.graph_id],
    )
    card = types.AgentCard(
        name=assistant.name,
        description=description,
        version=str(assistant.version),
        supported_interfaces=[
            types.AgentInterface(url=url, protocol_binding="JSONRPC", protocol_version=version)
            for version in ("1.0", "0.3")
        ],
        capabilities=types.AgentCapabilities(streaming=True, push_notifications=False),
        default_input_modes=_MEDIA_TYPES,
        default_output_modes=_MEDIA_TYPES,
        skills=[skill],
    )
    if auth_kind == "key":  # What a project's own handler asks for is not known here.
        scheme = types.APIKeySecurityScheme(location="header", name="x-api-key")
        card.security_schemes["api_key"].api_key_security_scheme.CopyFrom(scheme)
        card.security_requirements.add().schemes["api_key"].SetInParent()
    return agent_card_to_dict(card)
