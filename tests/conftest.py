import gc
import http.server
import os
import shutil
import threading
from pathlib import Path

import jax
import pytest
from egojax.tfds_builders.egtea import Egtea
from egojax.tfds_builders.flow import add_flow
from hypothesis import HealthCheck, settings

import egojax
from egojax.data.synthetic.generating import synthesise
from tests.helpers import REAL_DATA, TINY_FLOW, tiny_action_config, tiny_config
from tests.hub import SMALL, Hub, write_tiny_dinov2
from tests.scenes import TINY_LIVE, random_causal_model, write_recording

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


@pytest.fixture(scope="module", autouse=True)
def room_for_programs():
    """Each compiled kernel maps memory, and Linux ends a process at 65,530 mappings."""
    maps = Path("/proc/self/maps")
    if maps.exists() and maps.read_bytes().count(b"\n") > 20_000:
        jax.clear_caches()
        gc.collect()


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


@pytest.fixture(scope="session")
def tiny_dinov2(tmp_path_factory):
    return write_tiny_dinov2(tmp_path_factory.mktemp("hub") / SMALL)


@pytest.fixture
def hub(tiny_dinov2, tmp_path, monkeypatch):
    """Points the Hub's client at a stand-in that has the tiny DINOv2, with an empty cache."""
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub)
    server.root, server.requests, server.cut = tmp_path / "served", [], False
    shutil.copytree(tiny_dinov2, server.root / SMALL)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    address = f"http://127.0.0.1:{server.server_port}"
    settings = {
        "ENDPOINT": address,
        "HUGGINGFACE_CO_URL_TEMPLATE": address + "/{repo_id}/resolve/{revision}/{filename}",
        "HF_HUB_CACHE": str(tmp_path / "hub-cache"),
        "HF_HUB_OFFLINE": False,
        "HF_HUB_ETAG_TIMEOUT": 1_500_000_000,  # As some mirrors ask for.
    }
    for name, value in settings.items():
        monkeypatch.setattr(f"huggingface_hub.constants.{name}", value)
    yield server
    server.shutdown()
    server.server_close()


@pytest.fixture(scope="session")
def recording(tmp_path_factory):
    return write_recording(tmp_path_factory.mktemp("recordings") / "dots.mp4", seconds=20)


@pytest.fixture(scope="session")
def recording_data(recording, tmp_path_factory):
    """One recording of 20 s, whose third fifth is the test split."""
    folder = tmp_path_factory.mktemp("data")
    egojax.prepare("recordings", recording.parent, data_dir=folder, fold=(3, 5))
    return folder


@pytest.fixture(scope="session")
def live_run(recording_data, tiny_dinov2, tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs") / "live"
    config = egojax.load_config("live_gaze_finetune", TINY_LIVE)
    egojax.train(config, data_dir=recording_data, workdir=folder, init=tiny_dinov2)
    return folder


@pytest.fixture(scope="session")
def causal_model():
    return random_causal_model()


@pytest.fixture(scope="session")
def causal_folder(causal_model, tmp_path_factory):
    return egojax.export(causal_model, tmp_path_factory.mktemp("models") / "causal")
