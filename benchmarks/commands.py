"""Time whole processes, and run studies side by side."""

import json
import os
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from typing import NamedTuple
from unittest.mock import patch

from histomark.storage import write_json

HISTOMARK = (sys.executable, "-m", "histomark")


class Timing(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_mb: float
    output: str

    def __str__(self):
        return f"{self.seconds:.1f} s, {self.cpu_seconds:.1f} CPU s, {self.peak_mb:,.0f} MB"


def timed(*command):
    start = time.perf_counter()
    process = subprocess.Popen([str(word) for word in command], stdout=subprocess.PIPE, text=True)
    output = process.stdout.read()
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{command} failed")
    return Timing(
        time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024, output
    )


def side_by_side(function, jobs):
    """{folder: function(folder, *arguments)}, a one-thread process a core. Folders keep their results."""
    os.environ["OMP_NUM_THREADS"] = "1"
    with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
        futures = {folder: pool.submit(_remembered, function, folder, job) for folder, job in jobs.items()}
        return {folder: future.result() for folder, future in futures.items()}


def _remembered(function, folder, arguments):
    path = folder / "result.json"
    if not path.exists():
        # Nobody reads these studies' pages, and drawing them would take longer than some of the studies.
        with patch("histomark.report.write.write_page"), patch("histomark.report.write.study_figures"):
            write_json(path, function(folder, *arguments))
    return json.loads(path.read_text())
