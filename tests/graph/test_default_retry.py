"""What the default retry policy makes of real errors from the usual HTTP clients."""

import threading
import urllib.request
from http.server import BaseHTTPRequestHandler, HTTPServer

import httpx
import pytest
import requests

from stepgraph.graph import START, MessagesState, StateGraph
from stepgraph.types import RetryPolicy
from tests.services import free_port


def with_requests(url):
    with requests.Session() as session:
        session.trust_env = False
        session.get(url).raise_for_status()


CLIENTS = {
    "httpx": lambda url: httpx.get(url, trust_env=False).raise_for_status(),
    "requests": with_requests,
    "urllib": lambda url: urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url),
}


class Answer(BaseHTTPRequestHandler):
    def do_GET(self):
        if self.path != "/hang-up":
            self.send_error(int(self.path[1:]))

    def log_message(self, *arguments):
        pass


@pytest.fixture(scope="module")
def port():
    with HTTPServer(("127.0.0.1", 0), Answer) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server.server_port
        server.shutdown()


@pytest.mark.parametrize("client", CLIENTS)
@pytest.mark.parametrize(
    ("path", "expected"), [("401", 1), ("429", 3), ("503", 3), ("hang-up", 3), ("refused", 3)]
)
def test_only_what_may_pass_is_retried(port, client, path, expected):
    url, tries = f"http://127.0.0.1:{free_port() if path == 'refused' else port}/{path}", []

    def fetch(state):
        tries.append(1)
        CLIENTS[client](url)

    policy = RetryPolicy(initial_interval=0, jitter=False)
    graph = StateGraph(MessagesState).add_node(fetch, retry_policy=policy).add_edge(START, "fetch")
    with pytest.raises((OSError, httpx.HTTPError)):
        graph.compile().invoke({"messages": []})
    assert len(tries) == expected
