"""A loopback stand-in for OpenAI's and Anthropic's chat APIs.

It streams, and like the real ones it refuses a tool call that the next message does not answer.
It calls `lookup` when asked to look something up, and otherwise replies with `REPLY`.
"""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count, pairwise

REPLY = ["Your **order** is ", "on its way."]
THOUGHT = ["The customer ", "wants news."]
_ids = count()


def openai_is_valid(messages):
    waiting = set()
    for message in messages:
        if message["role"] == "tool":
            waiting ^= {message["tool_call_id"]}
        elif waiting:
            return False
        else:
            waiting = {call["id"] for call in message.get("tool_calls", ())}
    return not waiting


def anthropic_is_valid(messages):
    def ids(message, kind, key):
        blocks = message["content"] if isinstance(message["content"], list) else []
        return {block[key] for block in blocks if block["type"] == kind}

    padded = [{"content": ""}, *messages, {"content": ""}]
    return all(
        ids(before, "tool_use", "id") == ids(after, "tool_result", "tool_use_id")
        for before, after in pairwise(padded)
    )


def openai_events(calls_tool, number, model, usage):
    head = {"id": f"chat-{number}", "object": "chat.completion.chunk", "created": 0, "model": model}
    function = {"name": "lookup", "arguments": '{"order": 7}'}
    call = {"index": 0, "id": f"call_{number}", "type": "function", "function": function}
    deltas = [{"tool_calls": [call]}] if calls_tool else [{"content": part} for part in REPLY]
    for delta in deltas:
        yield None, head | {"choices": [{"index": 0, "delta": {"role": "assistant"} | delta}]}
    reason = "tool_calls" if calls_tool else "stop"
    yield None, head | {"choices": [{"index": 0, "delta": {}, "finish_reason": reason}]}
    figures = dict(zip(("prompt_tokens", "completion_tokens"), usage, strict=True))
    yield None, head | {"choices": [], "usage": figures | {"total_tokens": sum(usage)}}


def openai_reply(events, choices):
    """Return as one object what `events` would stream."""
    *deltas, last, end = (data for _, data in events)
    parts = [each["choices"][0]["delta"] for each in deltas]
    message = parts[0] | {"content": "".join(each.get("content", "") for each in parts)}
    choice = {"message": message, "finish_reason": last["choices"][0]["finish_reason"]}
    listed = [choice | {"index": index} for index in range(choices)]
    return end | {"object": "chat.completion", "choices": listed}


def anthropic_events(calls_tool, number, model, usage):
    def block(index, start, deltas):
        yield "content_block_start", {"index": index, "content_block": start}
        yield from (("content_block_delta", {"index": index, "delta": each}) for each in deltas)
        yield "content_block_stop", {"index": index}

    message = {"id": f"msg_{number}", "type": "message", "role": "assistant", "model": model}
    output_tokens, usage = usage[1], {"input_tokens": usage[0], "output_tokens": 0}
    yield "message_start", {"message": message | {"content": [], "usage": usage}}
    thoughts = [{"type": "thinking_delta", "thinking": part} for part in THOUGHT]
    signature = {"type": "signature_delta", "signature": "signed"}
    yield from block(
        0, {"type": "thinking", "thinking": "", "signature": ""}, [*thoughts, signature]
    )
    if calls_tool:
        start = {"type": "tool_use", "id": f"toolu_{number}", "name": "lookup", "input": {}}
        yield from block(1, start, [{"type": "input_json_delta", "partial_json": '{"order": 7}'}])
    else:
        parts = [{"type": "text_delta", "text": part} for part in REPLY]
        yield from block(1, {"type": "text", "text": ""}, parts)
    delta = {"stop_reason": "tool_use" if calls_tool else "end_turn", "stop_sequence": None}
    yield "message_delta", {"delta": delta, "usage": usage | {"output_tokens": output_tokens}}
    yield "message_stop", {}


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        messages, model = request["messages"], request["model"]
        is_openai = "chat/completions" in self.path
        if not (openai_is_valid if is_openai else anthropic_is_valid)(messages):
            self.reply(400, {"error": {"message": "a tool call has no result"}})
            return
        calls_tool, number = "look up" in str(messages[-1]["content"]), next(_ids)
        self.server.counted.append((model, *(usage := self.server.usage(number))))
        events = (openai_events if is_openai else anthropic_events)(
            calls_tool, number, model, usage
        )
        if is_openai and not request.get("stream"):
            self.reply(200, openai_reply(events, request.get("n") or 1))
            return
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        for name, data in events:
            event, typed = (f"event: {name}\n", {"type": name}) if name else ("", {})
            self.wfile.write(f"{event}data: {json.dumps(typed | data)}\n\n".encode())
        self.wfile.write(b"data: [DONE]\n\n" if is_openai else b"")

    def reply(self, status, body):
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *arguments):
        pass


class Providers(ThreadingHTTPServer):
    """`usage` gives the input and output tokens of the nth reply, and `counted` lists them."""

    def __init__(self, usage=lambda number: (21, 8)):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.usage, self.counted = usage, []
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()
