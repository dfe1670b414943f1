"""Left alone, vLLM's core outlives a worker that is killed, and keeps the GPU."""

import multiprocessing
import os
import subprocess
import sys

_SCRIPT = "import os, select; select.select([0, {}], [], []); os.killpg(0, 9)"


def start_reaper() -> subprocess.Popen[bytes]:
    """Kill this process and its children as soon as it or its parent ends, even by SIGKILL.

    The reaper waits for the end of a pipe from either. Unlike a thread, it works during a hang too.
    """
    parent = multiprocessing.parent_process()
    assert parent
    os.setpgid(0, 0)
    own_pipe, _open_until_exit = os.pipe()
    command = [sys.executable, "-IS", "-c", _SCRIPT.format(own_pipe)]
    return subprocess.Popen(command, stdin=parent.sentinel, pass_fds=[own_pipe])
