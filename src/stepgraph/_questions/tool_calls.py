"""Questions that hold tool calls for review, and their answers.

Three shapes are in use: LangChain's `HumanInTheLoopMiddleware` asks about all of a message's calls
at once or about each call alone, and agent inboxes use `HumanInterrupt`, alone or in a list.
"""

from collections.abc import Mapping, Sequence
from typing import Any, Final, Literal, NamedTuple, get_args

Verdict = Literal["approve", "edit", "reject", "respond"]

# For each verdict: the key of a `HumanInterrupt`'s config that allows it, and its answer's type.
_INBOX_NAMES: Final[dict[Verdict, tuple[str, str]]] = {
    "approve": ("allow_accept", "accept"),
    "edit": ("allow_edit", "edit"),
    "reject": ("allow_ignore", "ignore"),
    "respond": ("allow_respond", "response"),
}


class ToolCall(NamedTuple):
    """A call that waits for review. `schema` is that of its arguments, if the question has it."""

    name: str
    args: Any
    description: str
    verdicts: list[Verdict]
    schema: dict[str, Any] | None = None


class Decision(NamedTuple):
    """What a reviewer decided. `args` is for an edit, `message` for reject and respond."""

    verdict: Verdict
    args: Any = None
    message: str | None = None


def calls_in(value: Any, schema: dict[str, Any]) -> tuple[list[ToolCall], dict[str, Any]]:
    """Return the calls that an interrupt holds, and the rest of its value."""
    calls: list[ToolCall] = []
    used: tuple[str, ...] = ()
    if _is_inbox_request(value):
        calls, used = [_inbox_call(value)], ("action_request", "config", "description")
    elif isinstance(value, list) and all(map(_is_inbox_request, value)):
        return [_inbox_call(each) for each in value], {}
    elif not isinstance(value, dict):
        return [], {}
    elif value.get("type") == "tool_approval":
        calls = [_single_call(value, schema)]
        used = ("type", "name", "args", "description", "tool_call_id")
    elif _are_dicts(value.get("action_requests")) and _are_dicts(value.get("review_configs")):
        reviews = {each.get("action_name"): each for each in value["review_configs"]}
        for request in value["action_requests"]:
            review = reviews.get(request.get("name"), {})
            calls.append(_call(request, review.get("allowed_decisions"), review.get("args_schema")))
        used = ("action_requests", "review_configs")
    return calls, {key: item for key, item in value.items() if key not in used}


def answer_of(value: Any, calls: Sequence[ToolCall], decisions: Sequence[Decision]) -> Any:
    """Return the answer to an interrupt's value, given a decision about each of its calls."""
    is_for_inbox = isinstance(value, list) or _is_inbox_request(value)
    encode = _inbox_answer if is_for_inbox else _middleware_answer
    answers = [encode(call, decision) for call, decision in zip(calls, decisions, strict=True)]
    if isinstance(value, list):
        return answers
    return answers[0] if is_for_inbox or "action_requests" not in value else {"decisions": answers}


def _are_dicts(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(each, dict) for each in value)


def _is_inbox_request(value: Any) -> bool:
    return isinstance(value, dict) and _are_dicts(
        [value.get("action_request"), value.get("config")]
    )


def _call(request: Mapping[str, Any], allowed: Any, schema: Any) -> ToolCall:
    name, args = str(request.get("name")), request.get("args", {})
    description = str(request.get("description") or "")
    # The middleware's default description only repeats the call. Any other is shown whole.
    if description.endswith(f"\n\nTool: {name}\nArgs: {args}"):
        description = description.removesuffix(f"\n\nTool: {name}\nArgs: {args}")
    verdicts = [each for each in get_args(Verdict) if allowed is None or each in allowed]
    return ToolCall(name, args, description, verdicts, schema)


def _single_call(request: Mapping[str, Any], root: dict[str, Any]) -> ToolCall:
    """Read a call whose response schema has a branch for each verdict that is allowed."""

    def resolved(schema: dict[str, Any]) -> dict[str, Any]:
        name = schema.get("$ref", "").removeprefix("#/$defs/")
        return dict(root.get("$defs", {}).get(name, schema))

    def field(schema: dict[str, Any], name: str) -> dict[str, Any]:
        return resolved(schema.get("properties", {}).get(name, {}))

    branches = [resolved(each) for each in root.get("oneOf", root.get("anyOf", [root]))]
    by_verdict = {field(each, "type").get("const"): each for each in branches}
    args = field(field(by_verdict.get("edit", {}), "edited_action"), "args")
    schema = args | {"$defs": root.get("$defs", {})} if args else None
    return _call(request, by_verdict if root else None, schema)


def _inbox_call(request: Mapping[str, Any]) -> ToolCall:
    action, config = request["action_request"], request["config"]
    verdicts = [verdict for verdict, (key, _) in _INBOX_NAMES.items() if config.get(key)]
    description = str(request.get("description") or "")
    return ToolCall(str(action.get("action")), action.get("args", {}), description, verdicts)


def _middleware_answer(call: ToolCall, decision: Decision) -> dict[str, Any]:
    if decision.verdict == "edit":
        return {"type": "edit", "edited_action": {"name": call.name, "args": decision.args}}
    return {"type": decision.verdict} | ({"message": decision.message} if decision.message else {})


def _inbox_answer(call: ToolCall, decision: Decision) -> dict[str, Any]:
    edited = {"action": call.name, "args": decision.args}
    args = edited if decision.verdict == "edit" else decision.message
    return {"type": _INBOX_NAMES[decision.verdict][1], "args": args}
