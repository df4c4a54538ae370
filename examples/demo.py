"""Shows the support agent through the `stepgraph` command. Each command is a new process."""

import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import orders

AGENT = f"{os.path.relpath(Path(__file__).with_name('support_agent.py'))}:graph"
FOLDER = Path(".stepgraph/demo")
PAUSED = 3


def stepgraph(*arguments: str) -> int:
    """Show a command and run it. Return 0 if it finished, or `PAUSED`."""
    print(f"\n$ {shlex.join(['stepgraph', *arguments])}", flush=True)
    status = subprocess.run([sys.executable, "-m", "stepgraph", *arguments]).returncode
    if status not in (0, PAUSED):
        sys.exit(status)
    return status


def main() -> None:
    """Ask about an order, have it refunded, and look at what was stored."""
    shutil.rmtree(FOLDER, ignore_errors=True)
    os.environ["ORDERS_DB"] = str(FOLDER / "orders.db")
    os.environ["STEPGRAPH_DB"] = str(FOLDER / "threads.db")
    stand_in = "keyword rules, not a language model. Set STEPGRAPH_MODEL to use a real one."
    print(f"Model: {os.environ.get('STEPGRAPH_MODEL') or stand_in}")

    run = ("run", AGENT, "--thread", "demo")
    stepgraph(*run, "--message", "Where is order 1001?")
    status = stepgraph(*run, "--message", "It arrived cracked. Please refund it.")
    if status == PAUSED and not (sys.stdin.isatty() and sys.stdout.isatty()):
        print("\nThere is no terminal to ask at, so the demo gives the approval.")
        stepgraph(*run, "--resume", "approve")
    stepgraph("history", "demo")

    print(f"\nIn {os.environ['ORDERS_DB']}, order 1001 is now {orders.find(1001)['status']}.")
    print(f"To see the conversation: stepgraph state demo --db {os.environ['STEPGRAPH_DB']}")


if __name__ == "__main__":
    main()
