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


def openai_events(calls_tool, number):
    head = {"id": f"chat-{number}", "object": "chat.completion.chunk", "created": 0, "model": "m"}
    function = {"name": "lookup", "arguments": '{"order": 7}'}
    call = {"index": 0, "id": f"call_{number}", "type": "function", "function": function}
    deltas = [{"tool_calls": [call]}] if calls_tool else [{"content": part} for part in REPLY]
    for delta in deltas:
        yield None, head | {"choices": [{"index": 0, "delta": {"role": "assistant"} | delta}]}
    reason = "tool_calls" if calls_tool else "stop"
    yield None, head | {"choices": [{"index": 0, "delta": {}, "finish_reason": reason}]}
    usage = {"prompt_tokens": 21, "completion_tokens": 8, "total_tokens": 29}
    yield None, head | {"choices": [], "usage": usage}


def anthropic_events(calls_tool, number):
    def block(index, start, deltas):
        yield "content_block_start", {"index": index, "content_block": start}
        yield from (("content_block_delta", {"index": index, "delta": each}) for each in deltas)
        yield "content_block_stop", {"index": index}

    message = {"id": f"msg_{number}", "type": "message", "role": "assistant", "model": "m"}
    usage = {"input_tokens": 21, "output_tokens": 0}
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
    yield "message_delta", {"delta": delta, "usage": usage | {"output_tokens": 8}}
    yield "message_stop", {}


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        messages = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["messages"]
        is_openai = "chat/completions" in self.path
        is_valid = (openai_is_valid if is_openai else anthropic_is_valid)(messages)
        self.send_response(200 if is_valid else 400)
        self.send_header("Content-Type", "text/event-stream" if is_valid else "application/json")
        self.end_headers()
        if not is_valid:
            self.wfile.write(b'{"error": {"message": "a tool call has no result"}}')
            return
        calls_tool = "look up" in str(messages[-1]["content"])
        for name, data in (openai_events if is_openai else anthropic_events)(
            calls_tool, next(_ids)
        ):
            event, typed = (f"event: {name}\n", {"type": name}) if name else ("", {})
            self.wfile.write(f"{event}data: {json.dumps(typed | data)}\n\n".encode())
        self.wfile.write(b"data: [DONE]\n\n" if is_openai else b"")

    def log_message(self, *arguments):
        pass


class Providers(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()
