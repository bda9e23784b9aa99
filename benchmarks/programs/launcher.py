"""Run a command, and write its wall time and peak memory to a file as JSON: launcher.py USAGE_FILE COMMAND...

A child process inherits the peak memory figure of its parent, so a measured command needs a small parent process.
"""

import os
import sys
import time

start_time = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawnp(sys.argv[2], sys.argv[2:], os.environ), 0)
seconds = time.perf_counter() - start_time
with open(sys.argv[1], "w") as file:  # noqa: PTH123
    file.write(f"[{seconds}, {usage.ru_maxrss * (1 if sys.platform == 'darwin' else 1024)}]")
sys.exit(os.waitstatus_to_exitcode(status))
