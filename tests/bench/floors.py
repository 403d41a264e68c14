"""How far an epoch halfway through each workload is from what its instructions and bytes allow. Needs a GPU and ncu.

A floor is the time that the epoch's kernels would take if they kept that one unit of the card wholly busy.
"""

import argparse
import csv
import io
import shutil
import subprocess
import sys
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[1] / "e2e"))

import harness
from workloads import WORKLOADS

NANOSECONDS = "gpu__time_duration.sum"
BUSY = ".avg.pct_of_peak_sustained_elapsed"
COUNTS = {"G instructions": "smsp__inst_executed.sum", "L2 GB": "lts__t_bytes.sum", "DRAM GB": "dram__bytes.sum"}
FLOORS = {
    "issue ms": "smsp__issue_active" + BUSY,
    "integer ms": "sm__inst_executed_pipe_alu" + BUSY,
    "L2 ms": "lts__t_sectors" + BUSY,
    "DRAM ms": "dram__throughput" + BUSY,
}


def profile_epoch(model, files):
    """The figures of each kernel that the last epoch launched."""
    metrics = [NANOSECONDS, *COUNTS.values(), *FLOORS.values()]
    ncu = ["ncu", "--csv", "--page", "raw", "--print-units", "base", "--metrics", ",".join(metrics)]
    ncu += ["--clock-control", "none", "--cache-control", "none"]
    replay = [harness.BUILD_DIR / "tests" / "bench-replay", "gpu", model, *files]
    text = subprocess.check_output([*ncu, *replay], text=True)
    launches = list(csv.DictReader(io.StringIO(text[text.index('"ID"') :])))
    end = max(n for n, launch in enumerate(launches) if "train" in launch["Kernel Name"]) + 1
    start = max(n for n, launch in enumerate(launches[:end]) if "score" in launch["Kernel Name"]) + 1
    return [{name: float(launch[name].replace(",", "")) for name in metrics} for launch in launches[start:end]]


def measure(workload):
    files = workload.files()
    files = files[: files.index("--test")]
    with harness.Daemon() as tmd:
        if files[0].is_dir():  # only a client packs a folder
            files[0] = Path(shutil.make_archive(tmd.folder / "images", "tar", files[0]))
        options = [*workload.options.split(), "--epochs", workload.epochs // 2, "--device", "gpu"]
        tmd.client(tmd.folder)("train", *files, *options, "-o", "model.tm")
        launches = profile_epoch(tmd.folder / "model.tm", [file for file in files if isinstance(file, Path)])
    yield sum(launch[NANOSECONDS] for launch in launches) / 1e6
    for count in COUNTS.values():
        yield sum(launch[count] for launch in launches) / 1e9
    for busy in FLOORS.values():
        yield sum(launch[NANOSECONDS] * launch[busy] / 100 for launch in launches) / 1e6


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(WORKLOADS), help=", ".join(WORKLOADS))
    names = parser.parse_args().names
    print(f"{'workload':14}", *(f"{heading:>14}" for heading in ["kernels ms", *COUNTS, *FLOORS]))
    for name in names:
        cells = [f"{figure:14.2f}" for figure in measure(WORKLOADS[name])] if WORKLOADS[name].files() else ["no data"]
        print(f"{name:14}", *cells, flush=True)


if __name__ == "__main__":
    main()
