"""Writes the fixtures of the store's current format: `python -m tests.store.formats`.

Run it only while that format is unreleased. The fixtures of released formats never change.
"""

import subprocess
from datetime import date
from pathlib import Path

from stepgraph.store import open_store
from tests import services
from tests.store.samples import INDEX

CURRENT = 2
FIXTURES = Path(__file__).parent / "fixtures"


def fill(address):
    with open_store(address, index=INDEX) as store:
        store.put(("notes",), "plain", {"text": "aab"})
        store.put(("notes",), "dated", {"text": "b", "day": date(2025, 3, 1)})
        store.put(("notes",), "expired", {"text": "c"}, ttl=0)


if __name__ == "__main__":
    (FIXTURES / f"format-{CURRENT}.db").unlink(missing_ok=True)
    fill(FIXTURES / f"format-{CURRENT}.db")
    with services.Postgres() as server, server.database() as url:
        fill(url)
        options = "--inserts", "--no-owner", "--no-comments"
        dump = subprocess.check_output(
            [server.program.with_name("pg_dump"), *options, url], text=True
        )
    # Without psql's own commands and the session's settings, which differ by version.
    lines = (
        line for line in dump.splitlines() if line and not line.startswith(("--", "\\", "SET "))
    )
    (FIXTURES / f"format-{CURRENT}.sql").write_text("\n".join(lines) + "\n")
