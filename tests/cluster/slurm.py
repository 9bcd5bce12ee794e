"""A real Slurm of one node, which listens on 127.0.0.1 alone. Debian's packages need root."""

import contextlib
import os
import subprocess
import time

from tests.cluster.conftest import free_port

CONFIG = """
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
AuthInfo=socket={folder}/munge.socket,cred_expire=5
SlurmUser=root
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
SlurmctldLogFile={folder}/slurmctld.log
SlurmdLogFile={folder}/slurmd.log
SlurmdParameters=config_overrides
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
ReturnToService=2
KillWait=60
NodeName=localhost NodeAddr=127.0.0.1 CPUs=2
PartitionName=low Nodes=localhost PriorityTier=1 Default=YES
PartitionName=grace Nodes=localhost PriorityTier=1 GraceTime=60
PartitionName=high Nodes=localhost PriorityTier=2
"""


def wait_until(ready, seconds=600):
    deadline = time.monotonic() + seconds
    while not ready():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.2)


@contextlib.contextmanager
def running_slurm(folder):
    """Yields a function that runs one of its commands, and returns what that printed."""
    (folder / "slurm.conf").write_text(
        CONFIG.format(folder=folder, ports=[free_port(), free_port()])
    )
    (folder / "munge.key").touch(0o600)
    (folder / "munge.key").write_bytes(os.urandom(64))
    files = [f"--{name}-file={folder}/munge.{name}" for name in ("key", "pid", "log", "seed")]
    daemons = (
        ["munged", "--foreground", "--force", f"--socket={folder}/munge.socket", *files],
        ["slurmctld", "-D"],
        ["slurmd", "-D", "-N", "localhost"],
    )
    environment = os.environ | {"SLURM_CONF": str(folder / "slurm.conf")}

    def slurm(*words):
        done = subprocess.run(
            list(map(str, words)), env=environment, capture_output=True, text=True
        )
        return done.stdout.strip()

    with contextlib.ExitStack() as stack:
        for words in daemons:
            daemon = subprocess.Popen(words, env=environment, stderr=subprocess.DEVNULL)
            stack.callback(daemon.wait)
            stack.callback(daemon.terminate)
            wait_until((folder / "munge.socket").exists, 10)
        wait_until(lambda: "idle" in slurm("sinfo", "-ho", "%T"), 60)
        stack.callback(slurm, "scancel", "--user=root", "--full", "--signal=KILL")
        yield slurm
