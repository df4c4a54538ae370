"""The limits that docs/server.md states."""

from typing import Final

MIB: Final = 2**20

BODY_BYTES: Final = 32 * MIB
NESTING: Final = 100
ID_LENGTH: Final = 256
PAGE_SIZE: Final = 1000
QUEUED_PER_THREAD: Final = 1000
DELAY_SECONDS: Final = 10 * 365 * 86_400

# Stream events wait this long, and in memory take this much room, for a reader who is behind.
EVENT_SECONDS: Final = 300
EVENT_BYTES_PER_RUN: Final = 32 * MIB
EVENT_BYTES: Final = 256 * MIB
EVENT_BYTES_PER_READ: Final = MIB // 4

CACHE_BYTES: Final = 128 * MIB  # For `langgraph_sdk.cache`, in each process.

STATELESS_SECONDS: Final = 3600
SYNC_NODE_SECONDS: Final = 60  # How long a thread waits for a sync node of a cancelled run.
TAKEOVERS: Final = 10
# How many runs that were taken over 2, 3, and 4 or more times one process executes at once.
RUNS_AT_ONCE_BY_TAKEOVERS: Final = {2: 16, 3: 4, 4: 1}
