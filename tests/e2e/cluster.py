"""A real Slurm of one node, in a network namespace that has only loopback, with a munge key and socket of its own."""

import contextlib
import ctypes
import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import harness

PATH = os.environ.get("PATH", "") + ":/usr/sbin:/sbin"
PROGRAMS = ("unshare", "ip", "munged", "slurmctld", "slurmd", "sbatch", "squeue", "scontrol", "scancel", "sinfo")

# Without a second address, getaddrinfo takes the machine to have no IPv4 at all.
NETWORK = "ip link set lo up && ip address add 127.0.0.2/8 dev lo && echo up && exec cat"

CONFIG = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmUser=root
AuthInfo=socket={folder}/munge.socket
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_interval=1,sched_min_interval=0
SlurmdParameters=config_overrides
StateSaveLocation={folder}/controller
SlurmdSpoolDir={folder}/node
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
NodeName=node NodeHostname={host} NodeAddr=127.0.0.1 CPUs=4
PartitionName=main Nodes=node Default=YES
"""


def what_is_missing():
    """Why no cluster can be started here, or None."""
    if absent := [name for name in PROGRAMS if not shutil.which(name, path=PATH)]:
        return f"needs Slurm, munge and iproute2, and there is no {absent[0]}"
    if os.geteuid() != 0 or subprocess.run(["unshare", "--net", "true"], capture_output=True, check=False).returncode:
        return "needs root, with the right to make a network namespace"
    return None


class Cluster(contextlib.ExitStack):
    """Give a process `environment`, and `enter` as its preexec_fn, and Slurm's commands reach this cluster alone."""

    def start(self):
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="slurm-")))
        self.folder.chmod(0o755)
        inherited = {name: value for name, value in os.environ.items() if not name.startswith(("SLURM", "SBATCH"))}
        self.environment = inherited | {"PATH": PATH, "SLURM_CONF": str(self.folder / "slurm.conf")}
        holder = self._spawn("unshare", "--net", "sh", "-c", NETWORK, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        assert holder.stdout.readline() == b"up\n"
        self._namespace = self.enter_context(Path(f"/proc/{holder.pid}/ns/net").open("rb"))  # noqa: SIM115
        self._start_munge()
        self._start_slurm()
        return self

    def enter(self):
        if ctypes.CDLL(None).setns(self._namespace.fileno(), 0) != 0:
            raise OSError("cannot enter the cluster's network namespace")

    def run(self, *line):
        return subprocess.check_output(line, env=self.environment, preexec_fn=self.enter, text=True)

    def is_idle(self):
        return not self.run("squeue", "--noheader")

    def _spawn(self, *line, **popen):
        process = self.enter_context(subprocess.Popen(line, env=self.environment, cwd=self.folder, **popen))
        self.callback(process.terminate)
        return process

    def _start_munge(self):
        (self.folder / "munge.key").write_bytes(os.urandom(128))
        (self.folder / "munge.key").chmod(0o600)
        files = [f"--{name}-file={self.folder}/munge.{name}" for name in ("key", "pid", "seed")]
        where = self.folder / "munge.socket"
        self._spawn("munged", "--foreground", "--force", f"--socket={where}", *files, preexec_fn=self.enter)
        harness.wait_for(where.exists, "munged")

    def _start_slurm(self):
        host = socket.gethostname().partition(".")[0]
        (self.folder / "slurm.conf").write_text(CONFIG.format(host=host, folder=self.folder))
        (self.folder / "controller").mkdir()
        self._spawn("slurmctld", "-D", "-c", preexec_fn=self.enter)
        self._spawn("slurmd", "-D", "-N", "node", preexec_fn=self.enter)
        harness.wait_for(lambda: self.run("sinfo", "--noheader", "--format=%T").strip() == "idle", "the node")
        self.callback(self._empty)

    def _empty(self):
        self.run("scancel", "--user=root")
        harness.wait_for(self.is_idle, "the queue to empty")
