"""meter.py FILE COMMAND...: runs the command, and writes its wall time, CPU time and peak memory to FILE.

A process of its own, because a child starts out with its parent's peak memory, and the lab's is large.
"""

import json
import resource
import subprocess
import sys
import time
from pathlib import Path

if __name__ == "__main__":
    started_at = time.monotonic()
    status = subprocess.call(sys.argv[2:])
    seconds, usage = time.monotonic() - started_at, resource.getrusage(resource.RUSAGE_CHILDREN)
    metrics = {"seconds": seconds, "cpu": usage.ru_utime + usage.ru_stime, "peak_megabytes": usage.ru_maxrss / 1024}
    Path(sys.argv[1]).write_text(json.dumps(metrics))
    sys.exit(status)
