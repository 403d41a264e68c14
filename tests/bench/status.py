"""How fast tmd answers `status` with 10,000 jobs queued, 500 clients watching and a 2 GB upload under way.

The jobs are real ones, prepared by the real worker. One trains for as long as the benchmark lasts, on the only core
that tmd is given, and the watchers follow it and the jobs behind it.
"""

import argparse
import multiprocessing
import os
import re
import resource
import selectors
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[1] / "e2e"))

import harness
import samples
from wire import CHUNK, Client

CONFIG = "[limits]\nuser_jobs = 20000\nuser_connections = 1000\n[devices]\ngpus = none\ncores = 1\n"


def fill_queue(client, count):
    with tempfile.TemporaryDirectory() as folder:
        data = client.upload(samples.noisy_xor(Path(folder), rows=5000, features=100).train[0].read_bytes())
    options = {"data": data, "clauses": 4000, "T": 1000, "s": 5, "epochs": 1000000}
    jobs = [client.submit(token=str(index), **options) for index in range(count + 1)]
    harness.wait_for(lambda: client.events(jobs[-1], "PREPARED"), "the jobs to be prepared", timeout=1200)
    return jobs


def watch(daemon, jobs, ready):
    selector = selectors.DefaultSelector()
    for job in jobs:
        client = Client(daemon)
        client.send(watch={"job": job})
        selector.register(client.socket, selectors.EVENT_READ, client)
    ready.set()
    while all(key.fileobj.recv(65536) for key, _ in selector.select()):
        pass


def upload(daemon, size, stop):
    """One upload after another, so that there is always one under way."""
    client = Client(daemon)
    frame = client.frame(upload={"data": os.urandom(CHUNK)})
    while not stop.is_set():
        for _ in range(size // CHUNK):
            client.socket.sendall(frame)
        client.call(upload={"last": True})


def report(name, action, count):
    times = []
    for _ in range(count):
        start = time.perf_counter()
        action()
        times.append((time.perf_counter() - start) * 1e3)
        time.sleep(0.005)
    percentiles = statistics.quantiles(times, n=100)
    print(f"{name}: median {percentiles[49]:.2f} ms, 99th percentile {percentiles[98]:.2f} ms")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=10000)
    parser.add_argument("--watchers", type=int, default=500)
    parser.add_argument("--upload-bytes", type=int, default=2 << 30)
    arguments = parser.parse_args()
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)

    processes = multiprocessing.get_context("fork")
    with harness.Daemon(config=CONFIG) as daemon:
        client, ready, stop = Client(daemon), processes.Event(), processes.Event()
        jobs = fill_queue(client, arguments.jobs)
        watched = [jobs[index % 2 * index % len(jobs)] for index in range(arguments.watchers)]
        watchers = processes.Process(target=watch, args=(daemon, watched, ready), daemon=True)
        uploader = processes.Process(target=upload, args=(daemon, arguments.upload_bytes, stop), daemon=True)
        watchers.start()
        ready.wait()
        uploader.start()

        status = client.status()
        print(f"{status.queued} jobs queued, {status.running} running, {status.connections} connections")
        report("connect, hello and status", lambda: Client(daemon).status(), 1000)
        line = [harness.BIN_DIR / "tmctl", "status", "--socket", daemon.socket]
        report("the whole of tmctl status", lambda: subprocess.run(line, stdout=subprocess.DEVNULL, check=True), 1000)
        stop.set()
        uploader.join()
        assert uploader.exitcode == 0 and watchers.is_alive()
        watchers.terminate()
        peak = re.search(r"Vm(?:HWM|RSS):\s*(\d+)", Path(f"/proc/{daemon.pid}/status").read_text())
        print(f"tmd's peak memory: {int(peak[1]) * 1024 / 1e6:.1f} MB")


if __name__ == "__main__":
    main()
