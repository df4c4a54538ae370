"""A stand-in for a language model: a few keyword rules, so that the examples need no API key."""

import json
import re
from uuid import uuid4

from langchain_core.language_models import BaseChatModel
from langchain_core.language_models.chat_models import generate_from_stream
from langchain_core.messages import AIMessageChunk
from langchain_core.outputs import ChatGenerationChunk

HELP = (
    "I am a rule-based stand-in, not a language model. Give me an order number, such as 1001, "
    "and I can look it up, cancel it or refund it."
)


class RuleBasedModel(BaseChatModel):
    """Picks a tool by keyword and repeats what the tool says. It streams as a real model does."""

    @property
    def _llm_type(self):
        return "rule-based"

    def bind_tools(self, tools, **options):
        """The rules already know the support agent's tools."""
        return self

    def _generate(self, messages, stop=None, run_manager=None, **options):
        return generate_from_stream(self._stream(messages))

    def _stream(self, messages, stop=None, run_manager=None, **options):
        text, calls = _reply(messages)
        for word in re.findall(r"\S+\s*", text):
            yield ChatGenerationChunk(message=AIMessageChunk(word))
        for index, (name, args) in enumerate(calls):
            call = {"name": name, "args": json.dumps(args), "id": uuid4().hex, "index": index}
            yield ChatGenerationChunk(message=AIMessageChunk("", tool_call_chunks=[call]))


def _reply(messages):
    """Return the text to say and the tools to call."""
    said = [number for number, each in enumerate(messages) if each.type == "human"]
    if not said:
        return HELP, []
    if results := [each.text for each in messages[said[-1] :] if each.type == "tool"]:
        return " ".join(results), []
    # "Refund it" means the orders that the customer last named.
    mentions = (re.findall(r"\b\d{4}\b", messages[number].text) for number in reversed(said))
    order_ids = dict.fromkeys(map(int, next(filter(None, mentions), ())))
    if not order_ids:
        return HELP, []
    request = messages[said[-1]].text
    if re.search("refund|money back", request, re.IGNORECASE):
        return "", [("refund_order", {"order_id": each, "reason": request}) for each in order_ids]
    name = "cancel_order" if "cancel" in request.lower() else "look_up_order"
    return "", [(name, {"order_id": each}) for each in order_ids]
