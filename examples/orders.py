"""The shop's orders, in a SQLite file that is made and filled on first use."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

SCHEMA = """
CREATE TABLE IF NOT EXISTS orders (
    id INTEGER PRIMARY KEY, item TEXT, cents INTEGER, status TEXT
);
CREATE TABLE IF NOT EXISTS refunds (order_id INTEGER PRIMARY KEY, cents INTEGER, reason TEXT);
INSERT OR IGNORE INTO orders VALUES
    (1001, 'Cast-iron kettle', 6400, 'delivered'),
    (1002, 'Linen apron', 2850, 'shipped'),
    (1003, 'Walnut cutting board', 4200, 'packing');
"""


@contextmanager
def transaction() -> Iterator[sqlite3.Connection]:
    """Open the file that ORDERS_DB names, and commit at the end of the block."""
    path = Path(os.environ.get("ORDERS_DB", ".stepgraph/orders.db"))
    path.parent.mkdir(parents=True, exist_ok=True)
    with closing(sqlite3.connect(path)) as db, db:
        db.row_factory = sqlite3.Row
        db.executescript(SCHEMA)
        yield db


def find(order_id: int) -> sqlite3.Row | None:
    """Return an order, if there is one with this id."""
    with transaction() as db:
        return db.execute("SELECT * FROM orders WHERE id = ?", (order_id,)).fetchone()


def cancel(order_id: int) -> bool:
    """Cancel an order that has not left yet, and tell whether it is now cancelled."""
    with transaction() as db:
        change = "UPDATE orders SET status = 'cancelled' WHERE id = ? AND status IN (?, ?)"
        return db.execute(change, (order_id, "packing", "cancelled")).rowcount == 1


def refund(order_id: int, reason: str) -> None:
    """Refund an order in full. A node in flight at a crash runs again, so twice is the same."""
    with transaction() as db:
        db.execute(
            "INSERT OR IGNORE INTO refunds SELECT id, cents, ? FROM orders WHERE id = ?",
            (reason, order_id),
        )
        db.execute("UPDATE orders SET status = 'refunded' WHERE id = ?", (order_id,))


def price(order: sqlite3.Row) -> str:
    """Return an order's price as a customer reads it."""
    return f"${order['cents'] / 100:.2f}"
