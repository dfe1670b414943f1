"""Runs an export in a process of its own, so that its caller keeps neither torch nor the memory.

The process reads its work from a pipe, and ends when that closes. So it never outlives its caller,
even one that was killed.
"""

import gc
import logging
import os
import pickle
import shutil
import signal
import sys
import threading
import traceback
from collections.abc import Callable
from pathlib import Path
from subprocess import DEVNULL, PIPE, Popen

from voxfleet_services.checkpoint import Checkpoint
from voxfleet_services.runtime.cpu import tune_process
from voxfleet_shared.errors import SetupError

log = logging.getLogger(__name__)

Export = Callable[[Checkpoint, Path], None]


def run_export(export: Export, checkpoint: Checkpoint, folder: Path) -> None:
    """`export` must be a module's own function, since it is passed by name."""
    log.info("converting %s, which is done once and may take minutes", checkpoint.source)
    with Popen(
        [sys.executable, "-P", "-m", __name__],
        stdin=PIPE,
        stdout=DEVNULL,
        stderr=PIPE,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
        start_new_session=True,  # Ctrl-C is for the caller to handle.
    ) as process:
        assert process.stdin
        assert process.stderr
        try:
            pickle.dump((export, checkpoint, folder), process.stdin)
            process.stdin.flush()
            output = process.stderr.read().decode(errors="replace").strip()
            status = process.wait()
        finally:
            process.kill()
    if status:
        log.debug("the export wrote: %s", output)
        reason = output.rpartition("\n")[2]
        if status < 0:
            hint = ", perhaps for lack of memory" if -status == signal.SIGKILL else ""
            reason = f"its process was ended by {signal.Signals(-status).name}{hint}"
        raise SetupError(f"cannot convert {checkpoint.source}: {reason}")


def _main() -> None:
    tune_process()
    gc.disable()  # Tracing makes millions of objects, and little garbage.
    export, checkpoint, folder = pickle.load(sys.stdin.buffer)

    def end_with_caller() -> None:
        os.read(sys.stdin.fileno(), 1)
        shutil.rmtree(folder, ignore_errors=True)
        os._exit(1)

    threading.Thread(target=end_with_caller, daemon=True).start()
    try:
        export(checkpoint, folder)
    except Exception as error:
        traceback.print_exc()
        kind = "" if isinstance(error, SetupError) else f"{type(error).__name__}: "
        print(f"{kind}{error}".partition("\n")[0], file=sys.stderr, flush=True)
        os._exit(1)  # The reason must be the last line.


if __name__ == "__main__":
    _main()
