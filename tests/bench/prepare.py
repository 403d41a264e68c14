"""How fast a large CSV is prepared, in how much memory, and how both grow from a tenth of the rows to all of them.

The figures are the worker's own processor time and peak resident memory for `tmctl train --dry-run`, so they leave out
the upload, which the time of the whole command includes.
"""

import argparse
import os
import random
import re
import sys
import tempfile
import time
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[1] / "e2e"))

import harness

HEADER = "age,income,score,rate,latitude,longitude,visits,joined,city,plan,device,churned\n"
CITIES = [f"Town {number}" for number in range(40)] + ['"Washington, D.C."']


def row(draw):
    cells = [
        str(draw.randint(18, 90)),
        f"{draw.lognormvariate(10, 1):.2f}",
        "NA" if draw.random() < 0.05 else f"{draw.gauss(0, 1):.6f}",
        f"{draw.random():.4f}",
        f"{draw.uniform(-90, 90):.5f}",
        f"{draw.uniform(-180, 180):.5f}",
        str(int(draw.expovariate(0.2))),
        f"{draw.randint(2015, 2024)}-{draw.randint(1, 12):02}-{draw.randint(1, 28):02}",
        draw.choice(CITIES),
        draw.choice(["free", "standard", "premium"]),
        draw.choice(["phone", "tablet", "desktop"]),
        draw.choice(["yes", "no"]),
    ]
    return ",".join(cells) + "\n"


def write_table(path, size):
    draw = random.Random(1)
    block = [row(draw) for _ in range(100_000)]
    text = "".join(block)
    copies = max(1, round(size / len(text)))
    with path.open("w") as table:
        table.write(HEADER)
        for _ in range(copies):
            table.write(text)
    return copies * len(block)


def worker_usage(daemon):
    """Processor seconds and peak bytes of the daemon's workers, which stay for a while after a job."""
    seconds = peak = 0
    for children in Path(f"/proc/{daemon.pid}/task").glob("*/children"):
        for pid in children.read_text().split():
            fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
            seconds += (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")
            peak = max(peak, 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]))
    return seconds, peak


def measure(size):
    with tempfile.TemporaryDirectory() as folder, harness.Daemon() as daemon:
        table = Path(folder) / "table.csv"
        rows = write_table(table, size)
        start = time.monotonic()
        daemon.client(folder)("train", table, "--target", "churned", "--dry-run", timeout=1200)
        elapsed = time.monotonic() - start
        seconds, peak = worker_usage(daemon)
        megabytes = table.stat().st_size / 1e6
    print(
        f"{megabytes:7.0f} {rows:11,} {seconds:10.2f} {megabytes / seconds:6.0f} {peak / 1e6:10.0f} {elapsed:10.1f}",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=1000)
    size = parser.parse_args().megabytes * 10**6
    print("     MB        rows  prepare s   MB/s    peak MB  command s")
    measure(size // 10)
    measure(size)


if __name__ == "__main__":
    main()
