"""Reads a Markdown page's examples and links, and runs the examples."""

import multiprocessing
import os
import re
import sys
import traceback
from contextlib import contextmanager
from types import ModuleType
from urllib.parse import unquote, urlsplit

from markdown_it import MarkdownIt

LOOPBACK = {"127.0.0.1", "::1", "localhost"}
SECONDS_FOR_A_PAGE = 100


def tokens_of(page):
    return MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))


def examples_of(page):
    """Return each block to run, padded so that tracebacks give the page's own line numbers."""
    return [
        "\n" * (token.map[0] + 1) + token.content
        for token in tokens_of(page)
        if token.type == "fence" and token.info.strip() == "python"
    ]


def anchors_of(page):
    """Return the anchors that GitHub gives the page's headings."""
    tokens = tokens_of(page)
    titles = (tokens[n + 1] for n, token in enumerate(tokens) if token.type == "heading_open")
    texts = ("".join(part.content for part in title.children) for title in titles)
    return {re.sub(r"[^\w\- ]", "", text.lower()).replace(" ", "-") for text in texts}


def broken_links(page):
    inline = (part for token in tokens_of(page) for part in token.children or ())
    links = filter(None, (part.attrGet("href") or part.attrGet("src") for part in inline))
    return [link for link in links if not _resolves(page, urlsplit(link))]


def _resolves(page, link):
    if link.scheme:
        return True
    target = page.parent / unquote(link.path) if link.path else page
    if link.fragment and target.suffix == ".md" and target.exists():
        return unquote(link.fragment) in anchors_of(target)
    return target.exists()


def failure_of(page, folder):
    """Run the page's examples in `folder`, in a process of their own. Return what went wrong."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["stepgraph.prebuilt", "langchain_core.language_models.fake"])
    reader, writer = context.Pipe(duplex=False)
    child = context.Process(target=_run, args=(str(page), examples_of(page), folder, writer))
    with reader, _running(child):
        writer.close()
        if not reader.poll(SECONDS_FOR_A_PAGE):
            return "The examples did not finish."
        return reader.recv()


@contextmanager
def _running(process):
    process.start()
    try:
        yield
    finally:
        process.join(5)
        process.kill()
        process.join()


def _run(filename, examples, folder, writer):
    os.chdir(folder)
    sys.path.insert(0, str(folder))
    sys.addaudithook(_stay_on_this_machine)
    script = sys.modules["__main__"] = ModuleType("__main__")
    try:
        for example in examples:
            exec(compile(example, filename, "exec"), vars(script))
    except BaseException:
        writer.send(traceback.format_exc())
    else:
        writer.send(None)


def _stay_on_this_machine(event, args):
    if event == "socket.getaddrinfo":
        host = args[0]
    elif event in ("socket.connect", "socket.sendto") and isinstance(args[1], tuple):
        host = args[1][0]
    else:
        return
    if host not in LOOPBACK:
        raise RuntimeError(f"An example may not use the network, but this one reached for {host}.")
