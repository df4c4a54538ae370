"""How a node is retried, cached, timed and traced."""

from __future__ import annotations

import pickle
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, Generic, Literal, NamedTuple, TypeAlias

from typing_extensions import TypeVar

KeyFuncT = TypeVar("KeyFuncT", bound=Callable[..., str | bytes], default=Callable[..., str | bytes])

# These are mistakes in the program, which a retry does not fix.
_PERMANENT = (
    ArithmeticError,
    ImportError,
    LookupError,
    NameError,
    OSError,
    ReferenceError,
    RuntimeError,
    StopAsyncIteration,
    StopIteration,
    SyntaxError,
    TypeError,
    ValueError,
)

# These HTTP clients derive their network errors from `OSError`, which is otherwise permanent.
_LOST_CONNECTIONS = {
    "aiohttp": ("ClientConnectionError",),
    "requests.exceptions": ("ConnectionError", "Timeout", "ChunkedEncodingError"),
}
_STATUS_ERRORS = {
    "httpx": ("HTTPStatusError",),
    "requests.exceptions": ("HTTPError",),
    "urllib.error": ("HTTPError",),
}


def default_retry_on(exc: Exception) -> bool:
    """Retry lost connections, HTTP 429 and 5xx, and whatever is not a standard Python error."""
    if isinstance(exc, ConnectionError) or _is_among(exc, _LOST_CONNECTIONS):
        return True
    if _is_among(exc, _STATUS_ERRORS):
        response = getattr(exc, "response", None)
        status = getattr(exc, "code", None) if response is None else response.status_code
        return status is None or status == 429 or 500 <= status < 600
    if _is_among(exc, {"urllib.error": ("URLError",)}):  # It wraps the socket's own error.
        return isinstance(getattr(exc, "reason", None), OSError)
    return not isinstance(exc, _PERMANENT)


def _is_among(error: Exception, classes: Mapping[str, Sequence[str]]) -> bool:
    # A module that was never imported cannot have raised, so nothing is imported here.
    return any(
        isinstance(error, getattr(sys.modules.get(module), name, ()))
        for module, names in classes.items()
        for name in names
    )


class RetryPolicy(NamedTuple):
    """Try a failed node again, waiting longer each time but never above `max_interval` seconds."""

    initial_interval: float = 0.5
    backoff_factor: float = 2.0
    max_interval: float = 128.0
    max_attempts: int = 3
    jitter: bool = True
    retry_on: type[Exception] | Sequence[type[Exception]] | Callable[[Exception], bool] = (
        default_retry_on
    )


def _in_key_order(value: Any, depth: int = 10) -> Any:
    if depth and isinstance(value, Mapping):
        pairs = sorted(value.items(), key=lambda pair: repr(pair[0]))
        return {key: _in_key_order(item, depth - 1) for key, item in pairs}
    if depth and type(value) in (list, tuple):
        return type(value)(_in_key_order(item, depth - 1) for item in value)
    return value


def default_cache_key(*args: Any, **kwargs: Any) -> str | bytes:
    """Return bytes that identify the arguments. They are only hashed, never unpickled."""
    return pickle.dumps(_in_key_order((args, kwargs)), protocol=5)


@dataclass(frozen=True, kw_only=True)
class CachePolicy(Generic[KeyFuncT]):
    """Reuse a node's result for input with the same `key_func`, for `ttl` seconds or forever."""

    key_func: KeyFuncT = default_cache_key  # type: ignore[assignment]
    ttl: int | None = None


@dataclass(frozen=True, kw_only=True, slots=True)
class TimeoutPolicy:
    """Limits on one attempt of an async node, in seconds.

    Attributes:
        run_timeout: The longest the attempt may take.
        idle_timeout: The longest it may go without showing progress.
        refresh_on: What counts as progress: any write, chunk or callback (`"auto"`), or only
            `runtime.heartbeat()`.
    """

    run_timeout: float | timedelta | None = None
    idle_timeout: float | timedelta | None = None
    refresh_on: Literal["auto", "heartbeat"] = "auto"

    @classmethod
    def coerce(cls, value: Timeout) -> TimeoutPolicy | None:
        """Return a checked policy in seconds, or `None` if `value` sets no limit."""
        policy = value if isinstance(value, TimeoutPolicy) else cls(run_timeout=value)
        if policy.refresh_on not in ("auto", "heartbeat"):
            raise ValueError(f"refresh_on is 'auto' or 'heartbeat', not {policy.refresh_on!r}.")
        run = _seconds("run_timeout", policy.run_timeout)
        idle = _seconds("idle_timeout", policy.idle_timeout)
        if run is None and idle is None:
            return None
        return cls(run_timeout=run, idle_timeout=idle, refresh_on=policy.refresh_on)


Timeout: TypeAlias = float | timedelta | TimeoutPolicy | None


def _seconds(name: str, limit: float | timedelta | None) -> float | None:
    if limit is None:
        return None
    seconds = limit.total_seconds() if isinstance(limit, timedelta) else float(limit)
    if seconds <= 0:
        raise ValueError(f"{name} has to be greater than 0, not {limit!r}.")
    return seconds


@dataclass(frozen=True, kw_only=True, slots=True)
class TracePolicy:
    """Change what tracers record as a node's own input and output. Its children are unaffected."""

    process_inputs: Callable[[Any], Any] | None = None
    process_outputs: Callable[[Any], Any] | None = None


def omit_payload(_value: Any) -> dict[str, Any]:
    """A `TracePolicy` processor that records nothing."""
    return {}
