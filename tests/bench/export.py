"""What leaves the service: the size of the compact `mnist` model, and the speed of `mnist-fuzzy` as C on one core."""

import argparse
import gzip
import subprocess
import sys
import tempfile
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[1] / "e2e"))

import exported
import harness
from workloads import WORKLOADS

TIMER = Path(__file__).with_name("export_timer.c")
IDX_HEADER_BYTES = 16


def train(tmctl, name, arguments):
    workload = WORKLOADS[name]
    files = workload.files() or sys.exit(f"needs the data set {workload.data} in TM_DATA_DIR")
    options = [*workload.options.split(), "--epochs", arguments.epochs or workload.epochs, "--device", arguments.device]
    tmctl("train", *files[: files.index("--test")], *options, "-o", "model.tm", timeout=3600)
    return files[files.index("--test") + 1]


def measure_size(tmctl, folder, arguments):
    train(tmctl, "mnist", arguments)
    tmctl("export", "model.tm", "--format", "compact", "-o", "compact.tm")
    full, compact = ((folder / name).stat().st_size / 1e6 for name in ("model.tm", "compact.tm"))
    print(f"mnist: {full:.1f} MB in full, {compact:.2f} MB compact")


def measure_speed(tmctl, folder, arguments):
    images = train(tmctl, "mnist-fuzzy", arguments)
    tmctl("export", "model.tm", "--format", "c", "-o", "model.c")
    expected = [line["prediction"] for line in tmctl("predict", "model.tm", images).events("prediction")]
    pixels = gzip.decompress(images.read_bytes())[IDX_HEADER_BYTES:]
    for flags in arguments.flags or ["-O3 -march=native", "-O2"]:
        exported.compile_c(folder / "model.c", folder / "timer", *flags.split(), main=TIMER)
        *answers, rate = subprocess.check_output([folder / "timer"], input=pixels).decode().split()
        if answers != expected:
            sys.exit(f"with {flags}, the C file does not predict as tmctl does")
        print(f"mnist-fuzzy as C, cc {flags}: {float(rate) / 1e6:.2f} million predictions a second from packed bits")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["size", "speed"])
    parser.add_argument("--device", default="auto", help="where to train")
    parser.add_argument("--epochs", type=int, help="in place of the workloads' own")
    parser.add_argument("--flags", action="append", help="the compiler's, as in --flags='-O3 -mavx2'; may be repeated")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name, harness.Daemon() as daemon:
        for part, measure in [("size", measure_size), ("speed", measure_speed)]:
            if arguments.only in (None, part):
                measure(daemon.client(Path(name)), Path(name), arguments)


if __name__ == "__main__":
    main()
