"""Runs the `stepgraph` command on Linux with all that Windows or macOS lacks taken away.

    python -m tests.platforms.simulate ARGUMENTS...

This is a simulation. The lists follow the "Availability" notes of Python's manual.
"""

import importlib
import pkgutil
import sys
import time

MISSING_ON_MACOS = {
    "os": "sched_getaffinity sched_setaffinity fdatasync pipe2 eventfd memfd_create pidfd_open",
    "select": "epoll",
    "signal": "pidfd_send_signal",
    "socket": "TCP_KEEPIDLE TCP_CORK TCP_USER_TIMEOUT",
}
MISSING_ON_WINDOWS = {
    "os": "fork register_at_fork setsid setpgid killpg getuid geteuid uname nice getloadavg "
    "sysconf chown lockf wait WNOHANG O_NONBLOCK",
    "select": "poll",
    "signal": "SIGKILL SIGHUP SIGQUIT SIGALRM SIGUSR1 SIGUSR2 SIGPIPE SIGCHLD SIGSTOP SIGCONT "
    "alarm setitimer pthread_kill pthread_sigmask",
    "socket": "SO_REUSEPORT",
    "time": "clock_gettime tzset",
}
MODULES_MISSING_ON_WINDOWS = [
    "fcntl",
    "grp",
    "pty",
    "pwd",
    "readline",
    "resource",
    "termios",
    "tty",
    "uvloop",
]
CLOCK_TICK_NS = 15_625_000  # That of Windows before Python 3.13.


def import_everything():
    package = importlib.import_module("stepgraph")
    for module in pkgutil.walk_packages(package.__path__, "stepgraph."):
        if module.name != "stepgraph.__main__":
            importlib.import_module(module.name)


def simulate():
    # Libraries go by `sys.platform`, so they are imported while this is still Linux.
    import_everything()
    for name in [name for name in sys.modules if name.partition(".")[0] == "stepgraph"]:
        del sys.modules[name]
    sys.modules.update(dict.fromkeys(MODULES_MISSING_ON_WINDOWS))
    for module, names in (*MISSING_ON_MACOS.items(), *MISSING_ON_WINDOWS.items()):
        for name in names.split():
            vars(importlib.import_module(module)).pop(name, None)
    exact = time.time_ns
    time.time_ns = lambda: exact() // CLOCK_TICK_NS * CLOCK_TICK_NS
    time.time = lambda: time.time_ns() / 1e9
    import_everything()


if __name__ == "__main__":
    simulate()
    importlib.import_module("stepgraph.cli").main()
