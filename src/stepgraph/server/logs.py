"""Logs on stderr: one JSON object a line, or one short line for a person."""

from __future__ import annotations

import logging
from datetime import UTC, datetime
from typing import Any, Final

from stepgraph._json import dumps

logger: Final = logging.getLogger("stepgraph.server")


def about(**fields: Any) -> dict[str, Any]:
    """Return the `extra` that gives a log record some fields."""
    return {"fields": fields}


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
            **getattr(record, "fields", {}),
        }
        if record.exc_info:
            line["exception"] = self.formatException(record.exc_info)
        return dumps(line).decode()


class _Plain(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        words = [self.formatTime(record, "%H:%M:%S")]
        words += [f"{record.levelname.lower()}:"] if record.levelno > logging.INFO else []
        words += [record.getMessage()]
        words += [f"{name}={value}" for name, value in getattr(record, "fields", {}).items()]
        trace = self.formatException(record.exc_info).split("\n") if record.exc_info else []
        return "\n".join(map(_printable, [" ".join(words), *trace]))


def _printable(text: str) -> str:
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def configure(*, as_json: bool) -> None:
    """Send this process's logs and warnings to stderr."""
    handler = logging.StreamHandler()
    handler.setFormatter(_Json() if as_json else _Plain())
    logging.basicConfig(level=logging.INFO, handlers=[handler], force=True)
    logging.captureWarnings(True)
    for talkative in ("httpx", "uvicorn", "watchfiles"):
        logging.getLogger(talkative).setLevel(logging.WARNING)
