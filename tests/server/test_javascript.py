import shutil
import subprocess
from pathlib import Path

from tests.conftest import unavailable
from tests.server.harness import PATIENCE

JS = Path(__file__).with_name("js")


def test_the_javascript_sdk_drives_the_server(dev):
    if not (shutil.which("node") and (JS / "node_modules").is_dir()):
        unavailable("This needs Node.js, and: npm --prefix tests/server/js ci")
    command = ["node", "smoke.mjs", dev.url]
    done = subprocess.run(command, cwd=JS, capture_output=True, text=True, timeout=PATIENCE)
    assert done.stdout == "ok\n", done.stderr
