"""A command's time, and the peak of its processes' memory together: python tests/benchmarks/peak.py COMMAND..."""

import contextlib
import sys
import time

import psutil


def measure(command, **options):
    """The exit status, the seconds, and the largest sum of resident memory seen at 20 looks a second."""
    started, peak = time.perf_counter(), 0
    process = psutil.Popen(command, **options)
    while process.poll() is None:
        with contextlib.suppress(psutil.Error):
            peak = max(peak, sum(item.memory_info().rss for item in [process, *process.children(recursive=True)]))
        time.sleep(0.05)
    return process.returncode, time.perf_counter() - started, peak


if __name__ == "__main__":
    status, seconds, peak = measure(sys.argv[1:])
    print(f"status {status}, {seconds:.1f} s, peak {peak / 2**20:.0f} MiB")
