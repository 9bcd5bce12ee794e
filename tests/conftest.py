import os
import shutil
from pathlib import Path

import jax
import pytest
from egojax.tfds_builders.egtea import Egtea
from egojax.tfds_builders.flow import add_flow
from hypothesis import HealthCheck, settings

import egojax
from egojax.data.synthetic.generating import synthesise
from tests.helpers import REAL_DATA, TINY_FLOW, tiny_action_config, tiny_config

jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_num_cpu_devices", 4)
settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=60,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    # The quick tests run tiny programs, and would spend most of their time optimising them.
    quick = not (item.get_closest_marker("full_size") or item.get_closest_marker("acceptance"))
    jax.config.update("jax_disable_most_optimizations", quick)


@pytest.fixture(scope="session", autouse=True)
def compilation_cache(tmp_path_factory):
    """Shared by the tests and the commands that they start. Set the variable to keep it."""
    folder = os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(tmp_path_factory.mktemp("jax")))
    jax.config.update("jax_compilation_cache_dir", folder)


@pytest.fixture(scope="session", autouse=True)
def feature_cache(tmp_path_factory):
    """Keeps features out of the home folder, where the Hub's downloads stay."""
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    os.environ.setdefault("HF_HOME", str(home / "huggingface"))
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def real_data():
    if not REAL_DATA.is_dir():
        pytest.skip("third-party sample files are not in ../shared/data; they cannot be bundled")
    return REAL_DATA


@pytest.fixture(scope="session")
def raw(tmp_path_factory):
    folder = tmp_path_factory.mktemp("download") / "raw"
    synthesise(folder, clips=15, height=72)
    return folder


@pytest.fixture
def raw_copy(raw, tmp_path):
    return shutil.copytree(raw, tmp_path / "raw")


@pytest.fixture(scope="session")
def data_dir(raw, tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    builder = Egtea(raw, data_dir=folder)
    add_flow(builder, builder.prepare(), TINY_FLOW)
    return folder


@pytest.fixture(scope="session")
def run(data_dir, tmp_path_factory):
    """Six steps of a tiny model, on four devices."""
    folder = tmp_path_factory.mktemp("runs") / "tiny"
    egojax.train(tiny_config(), data_dir=data_dir, workdir=folder)
    return folder


@pytest.fixture(scope="session")
def model(run):
    return egojax.load(run)


@pytest.fixture(scope="session")
def action_run(data_dir, tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs") / "action"
    egojax.train(tiny_action_config(), data_dir=data_dir, workdir=folder)
    return folder


@pytest.fixture(scope="session")
def action_model(action_run):
    return egojax.load(action_run)
