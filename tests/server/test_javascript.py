import shutil
import subprocess
from pathlib import Path

from tests.conftest import unavailable
from tests.server.harness import PATIENCE

JS = Path(__file__).with_name("js")


def check(script, *arguments):
    if not (shutil.which("node") and (JS / "node_modules/@langchain/react").is_dir()):
        unavailable("This needs Node.js, and: npm --prefix tests/server/js ci")
    command = ["node", script, *map(str, arguments)]
    done = subprocess.run(command, cwd=JS, capture_output=True, text=True, timeout=1.5 * PATIENCE)
    assert done.stdout == "ok\n", done.stdout + done.stderr


def test_the_javascript_sdk_drives_the_server(dev):
    check("smoke.mjs", dev.url)


def test_use_stream_chats_approves_stops_rejoins_and_edits(server, tmp_path):
    check("use-stream.mjs", server.url, tmp_path)
