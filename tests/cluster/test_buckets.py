"""Against a fake store on the loopback interface, which every client reaches anonymously."""

import json
import signal
import time
import urllib.parse
import urllib.request

import pytest
from gcp_storage_emulator.server import create_server

import egojax
from tests.cluster.conftest import free_port
from tests.cluster.store import mend_the_emulator
from tests.formats.test_stored import VALIDATED
from tests.helpers import (
    CHECKOUT,
    OWN,
    OWN_MODEL,
    TINY_FLOW,
    assert_same_weights,
    flags,
    own_config,
)

pytestmark = pytest.mark.slow


@pytest.fixture
def store(tmp_path, monkeypatch):
    mend_the_emulator(monkeypatch)
    port = free_port()
    server = create_server("127.0.0.1", port, in_memory=True, default_bucket="lab")
    server.start()
    address = f"http://127.0.0.1:{port}"
    anonymous = json.dumps({"token": "anon", "project": "test"})
    yield {
        "STORAGE_EMULATOR_HOST": address,
        "CLOUD_STORAGE_EMULATOR_ENDPOINT": address,  # ArrayRecord's reader is Google's C++ client.
        "FSSPEC_GS": anonymous,
        "FSSPEC_GCS": anonymous,
        "GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT": "false",
        "TENSORSTORE_GCS_HTTP_URL": address,  # Orbax's.
        "GOOGLE_AUTH_TOKEN_FOR_TESTING": "none",
        "GOOGLE_CLOUD_PROJECT": "test",
        # No client may look for credentials anywhere else.
        **{f"GCE_METADATA_{name}": f"127.0.0.1:{port}" for name in ("ROOT", "HOST", "IP")},
        "NO_GCE_CHECK": "true",
        "NO_PROXY": "127.0.0.1",
        "XDG_CACHE_HOME": str(tmp_path / "cache"),
    }
    server.stop()


def ask(store, path, data=None):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    return direct.open(f"{store['STORAGE_EMULATOR_HOST']}/{path}", data).read()


def names(store):
    return [item["name"] for item in json.loads(ask(store, "storage/v1/b/lab/o")).get("items", ())]


def test_data_and_runs_live_in_a_bucket(start, store, raw, data_dir, tmp_path):
    flow = ("--flow", "--flow-side", TINY_FLOW.side, "--flow-bound", TINY_FLOW.bound)
    data = ("--data-dir", "gs://lab/data")
    start("prepare", "egtea", raw, *data, *flow, environment=store).ends_with(0)
    assert "data/egtea/1.0.0/flow/flow.json" in names(store)
    assert not [path for path in tmp_path.glob("cache/egojax/prepare/**/*") if path.is_file()]

    settings = {"steps": 24, "checkpoint_every": 4}
    train = ("train", OWN_MODEL, *data, "--workdir", "gs://lab/run", *flags(OWN | settings))
    job = start(*train, hosts=2, environment=store)
    job.until(lambda: "run/checkpoints/4/commit_success.txt" in names(store))
    job.hosts[0].send_signal(signal.SIGTERM)
    job.ends_with(75, 75)
    assert "resuming" in start(*train, hosts=2, environment=store).ends_with(0, 0).errors()
    kept = {name.split("/")[2] for name in names(store) if name.startswith("run/checkpoints/")}
    assert len(kept) == 3 and "24" in kept
    log = ask(store, "download/storage/v1/b/lab/o/run%2Fmetrics.jsonl?alt=media").splitlines()
    assert [json.loads(line)["step"] for line in log] == list(range(1, 25))

    plugin = ("--plugin", OWN_MODEL)
    for source, target in (("gs://lab/run", "gs://lab/model"), ("gs://lab/model", tmp_path / "m")):
        start("export", source, "--out", target, *plugin, environment=store).ends_with(0)
    local = ("train", OWN_MODEL, "--data-dir", data_dir, "--workdir", tmp_path / "local")
    start(*local, *flags(OWN | settings), hosts=2).ends_with(0, 0)
    own_config()  # Registers the model.
    assert_same_weights(egojax.load(tmp_path / "m"), egojax.load(tmp_path / "local"))


def test_a_missing_bucket_gets_one_line(start, store):
    job = start("eval", "gs://nowhere/run", "--data-dir", "x", environment=store).ends_with(1)
    assert job.errors().count("\n") == 1 and "gs://nowhere: cannot be reached" in job.errors()


def test_a_second_job_is_refused_until_the_firsts_claim_expires(start, store, data_dir, tmp_path):
    (tmp_path / "brief.py").write_text(
        "from egojax.system import buckets\nbuckets.CLAIM_SECONDS = 8"
    )
    (config := tmp_path / "config.py").write_text(f"import brief\n{OWN_MODEL.read_text()}")
    words = ("train", config, "--data-dir", data_dir, "--workdir", "gs://lab/run")
    words += (*flags(OWN | {"steps": 10**6, "checkpoint_every": 100}),)

    def claims():
        return [name for name in names(store) if ".claims/" in name]

    first = start(*words, environment=store)
    first.until(lambda: "run/checkpoints/100/commit_success.txt" in names(store))
    held = claims()
    assert "another egojax is writing" in start(*words, environment=store).ends_with(1).errors()
    first.hosts[0].send_signal(signal.SIGSTOP)  # To the bucket, that is a killed job.
    time.sleep(8)
    third = start(*words, environment=store)
    third.until(lambda: "resuming" in third.errors())
    first.hosts[0].send_signal(signal.SIGCONT)
    assert "another job took over" in first.ends_with(1).errors()
    assert len(claims()) == 1 and claims() != held


def test_a_run_of_format_1_resumes_in_a_bucket(start, store):
    stored = CHECKOUT / "tests/formats/1"
    for path in (path for path in stored.glob("validated/**/*") if path.is_file()):
        name = urllib.parse.quote(str(path.relative_to(stored)), safe="")
        ask(
            store,
            f"upload/storage/v1/b/lab/o?uploadType=media&name={name}",
            path.read_bytes() or b" ",
        )
    where = "--data-dir", stored / "data", "--workdir", "gs://lab/validated"
    job = start("train", OWN_MODEL, *where, *flags(OWN | VALIDATED), environment=store)
    assert "resuming from step 2" in job.ends_with(0).errors()
    assert {f"validated/checkpoints/{step}/spec/metadata" for step in (2, 4)} <= {*names(store)}
