"""Installing in other ways than CI does."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.helpers import CHECKOUT

pytestmark = pytest.mark.acceptance


def test_the_cuda_and_torch_extras_resolve_to_one_stack(tmp_path):
    """uv reads only the wheels' metadata, where pip would download gigabytes."""
    subprocess.run([sys.executable, "-m", "pip", "install", "-qt", tmp_path, "uv"], check=True)
    words = "pip", "compile", "pyproject.toml", "--extra=cuda", "--extra=torch", "--no-annotate"
    resolved = subprocess.check_output([tmp_path / "bin/uv", *words], cwd=CHECKOUT, text=True)
    names = [line.partition("==")[0] for line in resolved.splitlines()]
    print([line for line in resolved.splitlines() if "cudnn" in line or "nccl" in line])
    assert [name for name in names if "cudnn" in name or "nccl" in name] == [
        "nvidia-cudnn-cu13",
        "nvidia-nccl-cu13",
    ]
    assert not [name for name in names if "cu12" in name or "cuda12" in name]


def test_the_quick_tests_on_the_newest_jax(tmp_path, monkeypatch):
    monkeypatch.setenv("PYENV_VERSION", "3.12")
    python = os.environ.get("NEWEST_PYTHON") or shutil.which("python3.12")
    if not python:
        pytest.skip("needs python3.12, or NEWEST_PYTHON, for which there is a newer JAX")
    subprocess.run(["git", "clone", "--quiet", CHECKOUT, tmp_path / "egojax"], check=True)
    (tmp_path / "shared").symlink_to(CHECKOUT.parent / "shared")
    subprocess.run(["make", "test", f"PYTHON={python}"], cwd=tmp_path / "egojax", check=True)
