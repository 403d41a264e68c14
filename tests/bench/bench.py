"""Times workloads through tmctl, each on a daemon of its own to which the data is new.

epoch      the median training epoch, shuffle included
predict    the engine's time to score the test set
command    the whole of `tmctl train`, from the files to the saved model, with a test after every epoch
host, GPU  the worker's peak memory, the latter without the CUDA context
planned    the device memory by which the job was admitted
accuracy   on the test set, the mean of the last 5 epochs

`recovery` injects an illegal address into the mnist workload and times the way back.
--peers also runs other Tsetlin libraries, on the same rows for the same epochs: see peers.py.
`./dev bench NAME` runs tests/bench/NAME.py, where there is such a file.
"""

import argparse
import json
import shlex
import statistics
import sys
import tempfile
import time
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[1] / "e2e"))

import harness
from workloads import WORKLOADS

AN_HOUR = 3600
ROWS_OF_PATCHES = 20_000  # a peer needs minutes for a convolutional epoch on all of them

# Heading, key, scale and format of each column.
COLUMNS = [
    ("epochs", "epochs", 1, "d"),
    ("epoch ms", "epoch_seconds", 1e3, ".2f"),
    ("predict ms", "predict_seconds", 1e3, ".2f"),
    ("command s", "command_seconds", 1, ".2f"),
    ("host MB", "peak_host_bytes", 1e-6, ".0f"),
    ("GPU MB", "peak_device_bytes", 1e-6, ".0f"),
    ("planned MB", "planned_bytes", 1e-6, ".0f"),
    ("accuracy %", "accuracy", 100, ".2f"),
]


def print_row(name, device, cells):
    print(f"{name:<40}{device:<8}" + "".join(f"{cell:>12}" for cell in cells), flush=True)


def print_figures(figures):
    cells = [format(figures[key] * scale, form) if figures.get(key) else "-" for _, key, scale, form in COLUMNS]
    print_row(figures["name"], figures["device"], cells)


def train_arguments(workload, files, epochs, settings):
    threads = ["--threads", settings.threads] if settings.threads else []
    words = workload.options.split()
    options = dict(zip(words[::2], words[1::2], strict=True))
    extra = shlex.split(settings.options)
    kept = [word for option in options.items() if option[0] not in extra for word in option]
    return [*files, *kept, *extra, "--epochs", epochs, "--device", settings.device, *threads]


def measure(name, files, epochs, settings):
    arguments = train_arguments(WORKLOADS[name], files, epochs, settings)
    with harness.Daemon() as tmd:
        started = time.perf_counter()
        result = tmd.client(tmd.folder)("train", *arguments, "-o", "model.tm", timeout=AN_HOUR)
        command_seconds = time.perf_counter() - started
    epochs = result.events("epoch")
    reported = ("device", "predict_seconds", "peak_host_bytes", "peak_device_bytes")
    return {key: result.done.get(key) for key in reported} | {
        "name": name,
        "planned_bytes": result.events("settings")[0]["device_bytes"] if result.done["device"] != "cpu" else None,
        "epochs": len(epochs),
        "epoch_seconds": statistics.median(epoch["seconds"] for epoch in epochs),
        "command_seconds": command_seconds,
        "accuracy": statistics.mean(epoch["test"]["accuracy"] for epoch in epochs[-5:]),
        "history": [[epoch["seconds"], epoch["test"]["accuracy"]] for epoch in epochs],
    }


def measure_recovery(settings):
    """Times the events as a client sees them. The epoch before the crash ends before the bad store is made."""
    arguments = train_arguments(WORKLOADS["mnist"], WORKLOADS["mnist"].files(), 3, settings)
    with harness.Daemon() as tmd:
        tmctl = tmd.client(tmd.folder)
        command = tmctl.start("train", *arguments, "--inject", "illegal-address@2", "-o", "model.tm")
        times = {}
        for event, fields in ("epoch", {"epoch": 1}), ("fault", {}), ("restart", {}):
            command.until(event, AN_HOUR, **fields)
            times[event] = time.perf_counter()
        device = command.finish(timeout=AN_HOUR).done["device"]
    after_error, after_epoch = times["restart"] - times["fault"], times["restart"] - times["epoch"]
    print(f"recovery on {device}: training again {after_error:.3f} s after the error was reported,", end=" ")
    print(f"{after_epoch:.3f} s after the faulty epoch began", flush=True)
    return {"name": "recovery", "device": device, "after_error": after_error, "after_epoch_began": after_epoch}


def compare(name, settings):
    """The peers take seconds or minutes for an epoch, so both run few: their mean counts, and the last accuracy."""
    import peers  # only a comparison needs NumPy

    workload = WORKLOADS[name]
    rivals = peers.peers_for(workload, on_gpu=settings.device != "cpu" and harness.has_gpu())
    if not rivals:
        print(f"{name}: skipped, no peer has this machine on this device")
        return
    epochs = settings.epochs or 4
    problem = peers.Problem(workload, settings.rows or (ROWS_OF_PATCHES if workload.option("--patch") else None))
    with tempfile.TemporaryDirectory() as folder:
        ours = measure(name, problem.write(Path(folder)), epochs, settings)
    seconds, accuracies = zip(*ours["history"], strict=True)
    ours |= {
        "name": f"{name}, {len(problem.y_train)} rows",
        "epoch_seconds": statistics.mean(seconds),
        "accuracy": accuracies[-1],
    }
    print_figures(ours)
    yield ours
    for peer, peer_settings in rivals.items():
        runs = []
        for figures in peers.run(peer, peer_settings, problem, epochs, ours["device"]):
            print_figures(figures)
            runs.append(figures)
            yield figures
        if runs:
            best = peers.best_of(runs)
            print(
                f"  {best['epoch_seconds'] / ours['epoch_seconds']:.1f} times as fast as{best['name'][1:]}", flush=True
            )
        else:
            print(f"  {peer} is not installed")


def parse_arguments():
    parser = argparse.ArgumentParser(
        prog="./dev bench", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    names = [*WORKLOADS, "recovery"]
    parser.add_argument("names", nargs="*", metavar="WORKLOAD", help=", ".join(names))
    parser.add_argument("--device", help="cpu, gpu, gpu:N or auto; by default the GPU if there is one")
    parser.add_argument("--threads", type=int, help="CPU threads")
    parser.add_argument("--epochs", type=int, help="in place of each workload's own")
    parser.add_argument("--options", default="", help="more options of tmctl train, as in --options='--batch 64'")
    parser.add_argument("--peers", action="store_true", help="compare with other libraries on this card or one core")
    parser.add_argument("--rows", type=int, help="with --peers, train both sides on only the first so many rows")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write every figure here, as JSON Lines")
    settings = parser.parse_args()
    for name in set(settings.names) - set(names):
        parser.error(f"no workload {name!r}; there are {', '.join(names)}")

    settings.device = settings.device or ("gpu" if harness.has_gpu() else "cpu")
    if settings.peers:
        settings.names = settings.names or ["mnist", "mnist-conv"]
        settings.threads = 1
    if not settings.names and settings.device == "cpu":
        print("On the CPU the default is a short run; name workloads to run them whole.", file=sys.stderr)
        settings.names = ["mnist", "mnist-conv", "mnist-fuzzy", "recovery"]
        settings.epochs = settings.epochs or 5
    settings.names = settings.names or names
    return settings


def run(name, settings):
    """Prints the workload's figures as they come, and yields them."""
    workload = WORKLOADS["mnist" if name == "recovery" else name]
    if not workload.files():
        print(f"{name}: skipped, there is no {harness.DATA_DIR / workload.data}; set TM_DATA_DIR")
    elif name == "recovery":
        yield measure_recovery(settings)
    elif settings.peers:
        yield from compare(name, settings)
    else:
        figures = measure(name, workload.files(), settings.epochs or workload.epochs, settings)
        print_figures(figures)
        yield figures


def main():
    settings = parse_arguments()
    print_row("workload", "device", [heading for heading, *_ in COLUMNS])
    results, status = [], 0
    for name in settings.names:
        try:
            results.extend(run(name, settings))
        except AssertionError as failure:
            print(f"{name}: FAILED, {failure}", flush=True)
            status = 1
        if settings.json:
            settings.json.write_text("".join(json.dumps(figures) + "\n" for figures in results))
    return status


if __name__ == "__main__":
    sys.exit(main())
