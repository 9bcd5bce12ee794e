import pytest
from ml_collections import ConfigDict

from egojax import UserError, load_config
from egojax.training.config import bundled_configs
from egojax.training.recipe import model_spec


@pytest.mark.parametrize("name", bundled_configs())
def test_bundled_configs_make_a_model(name):
    family = {"demo": "glc"}.get(name, name.removeprefix("demo_").replace("i3d", "gaze_attention"))
    assert family.startswith(model_spec(load_config(name)).architecture)


def test_overrides_take_the_type_of_their_setting():
    overrides = {
        "optimizer.learning_rate": "1",
        "model.depths": "1,1,2,1",
        "augmentation.flip": "false",
        "data.split": "2",
    }
    config = load_config("glc_egtea", overrides)
    assert [config[name] for name in overrides] == [1.0, (1, 1, 2, 1), False, "2"]
    assert load_config("glc_egtea").augmentation.flip is True


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("batchsize", "8", "did you mean 'batch_size'"),
        ("learning_rate", "1", "did you mean 'optimizer.learning_rate'"),
        ("model", "1", "no setting"),
        ("batch_size", "8.5", "like 16"),
        ("batch_size", "true", "like 16"),
        ("augmentation.flip", "maybe", "like True"),
    ],
)
def test_a_mistyped_override_is_an_error(name, value, cause):
    with pytest.raises(UserError, match=cause):
        load_config("glc_egtea", {name: value})


def test_a_config_file(tmp_path):
    path = tmp_path / "mine.py"
    path.write_text("from egojax.configs.demo import get_config\n")
    assert load_config(path).model.width == 16
    path.write_text("1 / 0\n")
    with pytest.raises(ZeroDivisionError) as raised:
        load_config(path)
    assert raised.traceback[-1].path == path
    path.write_text("from egojax.configs.demo import *\nget_config().data.spilt = 'x'\n")
    with pytest.raises(AttributeError, match="spilt"):
        load_config(path)


@pytest.mark.parametrize(
    ("current", "text", "value"),
    [
        ((), "(0.5, 0.9)", (0.5, 0.9)),
        ((), "0.5", (0.5,)),
        ((0.5,), "()", ()),
        ((0.5,), "1", (1.0,)),
        ([], "['A', 'b']", ["A", "b"]),
        (None, "3", 3),
        (None, "false", False),
        (None, "a/Path", "a/Path"),
        (None, "none", None),
    ],
)
def test_a_setting_that_is_empty_or_none_can_be_overridden(current, text, value):
    config = load_config(ConfigDict({"model": {"extra": current}}), {"model.extra": text})
    assert config.model.extra == value and type(config.model.extra) is type(value)
