import json
import shutil

import jax
import numpy as np
import pytest

import egojax
from egojax import UserError
from egojax.weights.storage import save_model


@pytest.fixture
def saved(model, tmp_path):
    save_model(tmp_path / "model", model.config, model.variables)
    return tmp_path / "model"


def test_a_model_comes_back_whole_after_a_move(model, saved, tmp_path):
    loaded = egojax.load(saved.rename(tmp_path / "élève 1"))
    assert loaded.config == model.config
    assert hash(loaded.module) == hash(model.module)
    jax.tree.map(np.testing.assert_array_equal, loaded.variables, model.variables)


def test_nothing_is_overwritten(model, saved):
    with pytest.raises(UserError, match="already exists"):
        save_model(saved, model.config, model.variables)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda spec: spec.update(format=3), "later egojax"),
        (lambda spec: spec.update(architecture="os.system"), "architecture"),
        (lambda spec: spec["settings"].update(width=16), "do not fit"),
    ],
)
def test_a_changed_spec_is_refused(saved, change, cause):
    spec = json.loads((saved / "spec/metadata").read_text())
    change(spec)
    (saved / "spec/metadata").write_text(json.dumps(spec))
    with pytest.raises(UserError, match=cause):
        egojax.load(saved)


def test_missing_weights_are_reported_by_name(saved):
    for folder in saved.glob("variables/ocdbt*"):
        shutil.rmtree(folder)
    with pytest.raises(UserError, match="model: damaged"):
        egojax.load(saved)


def test_a_flipped_bit_in_the_weights_is_noticed(saved):
    path = max(saved.glob("variables/**/d/*"), key=lambda path: path.stat().st_size)
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)
    with pytest.raises(UserError, match="model: damaged"):
        egojax.load(saved)


def test_a_saved_model_names_no_folder_of_this_machine(saved):
    files = [path for path in saved.rglob("*") if path.is_file()]
    assert not [path for path in files if str(saved.parent).encode() in path.read_bytes()]
