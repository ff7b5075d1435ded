"""Runs a command, and prints its wall time and peak memory as the last line.

A child's peak counts from its parent's size, so the benchmarks, which hold MONAI and their inputs, start it from here.
"""

import json
import resource
import subprocess
import sys
import time

began = time.perf_counter()
status = subprocess.call(sys.argv[1:])
seconds, peak = time.perf_counter() - began, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
print("\n" + json.dumps({"seconds": seconds, "gb": peak * (1 if sys.platform == "darwin" else 1024) / 1e9}))
sys.exit(status)
