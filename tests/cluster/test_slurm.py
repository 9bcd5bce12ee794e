"""`examples/slurm.sbatch` under a real Slurm, with two tasks on the CPU."""

import os
import shutil
import socket
from pathlib import Path

import pytest

import egojax
from tests.cluster.conftest import free_port
from tests.cluster.slurm import running_slurm, wait_until
from tests.helpers import CHECKOUT, EGOJAX, OWN, OWN_MODEL, assert_same_weights, flags, own_config


def test_a_job_without_srun_is_told_so(monkeypatch):
    monkeypatch.delenv("SLURM_STEP_NODELIST", raising=False)
    for name in ("SLURM_JOB_ID", "SLURM_PROCID"):
        monkeypatch.setenv(name, "0")
    with pytest.raises(egojax.UserError, match="put `srun` before"):
        egojax.join_cluster()


@pytest.mark.acceptance
def test_slurm_preempts_a_run_and_it_ends_as_an_unbroken_one(data_dir, tmp_path, monkeypatch):
    if not shutil.which("slurmctld") or os.geteuid():
        pytest.skip("needs root, and Debian's slurmctld, slurmd, slurm-client and munge")
    if socket.gethostbyname(socket.gethostname()) != "127.0.0.1":
        pytest.skip("Slurm listens at the address of the host's name, which must be 127.0.0.1")
    port = free_port()
    monkeypatch.setenv("PATH", str(Path(EGOJAX).parent), prepend=":")
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    monkeypatch.setenv("JAX_COORDINATOR_PORT", str(port))
    monkeypatch.setenv("JAX_COORDINATOR_BIND_ADDRESS", f"127.0.0.1:{port}")
    settings = flags(OWN | {"steps": 600, "checkpoint_every": 1000})
    (tmp_path / "slurm").mkdir()
    with running_slurm(tmp_path / "slurm") as slurm:

        def submit(name, partition):
            sizes = "--nodes=1", "--ntasks-per-node=2", "--cpus-per-task=1", "--gres=none"
            script = CHECKOUT / "examples/slurm.sbatch", OWN_MODEL, f"--data-dir={data_dir}"
            where = f"--partition={partition}", f"--output={tmp_path}/{name}.out"
            words = *sizes, *where, *script, f"--workdir={tmp_path / name}", *settings
            return slurm("sbatch", "--parsable", *words)

        def logged():
            log = tmp_path / "broken/metrics.jsonl"
            return log.read_text().count("\n") if log.exists() else 0

        def state():
            return slurm("squeue", "-h", "-j", job, "-o", "%T")

        # First with no grace time, where `srun` is signalled too, then with one.
        job = submit("broken", "low")
        for steps in (5, 300):
            wait_until(lambda steps=steps: logged() >= steps)
            slurm("sbatch", "--partition=high", "--ntasks=2", "--output=/dev/null", "--wrap=true")
            wait_until(lambda: state() == "PENDING")
            slurm("scontrol", "update", f"JobId={job}", "Partition=grace", "StartTime=now")
        submit("unbroken", "low")
        wait_until(lambda: not slurm("squeue", "-h"))
    output = (tmp_path / "broken.out").read_text()
    print(output)
    assert output.count("preempted, and saved at step") == 4 and logged() == 600
    own_config()  # Registers the model.
    assert_same_weights(*(egojax.load(tmp_path / name) for name in ("broken", "unbroken")))
