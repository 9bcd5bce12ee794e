import numpy as np
import pytest

import egojax
from egojax.data.frames import FrameSize
from egojax.data.views import fixed_view
from tests.helpers import noise
from tests.hub import SOMETHING, write_tiny_vjepa2

pytest.importorskip("transformers")
from tests.parity import vjepa2_case


def assert_equal(errors, count):
    assert len(errors) == count
    assert not {name: e for name, e in errors.items() if not e < vjepa2_case.tolerance(name)}


@pytest.mark.slow
@pytest.mark.parametrize(("frames", "size"), [(4, 64), (10, 48)])
def test_random_weights_at_any_size(tmp_path, frames, size):
    assert_equal(vjepa2_case.errors(write_tiny_vjepa2(tmp_path / "m"), frames, size), 4)


@pytest.mark.parametrize(
    ("frames", "size"),
    [
        pytest.param(6, 128, marks=pytest.mark.full_size),
        pytest.param(16, 256, marks=pytest.mark.acceptance),
    ],
)
def test_the_published_vjepa_weights(frames, size):
    errors = vjepa2_case.errors(f"hf://{SOMETHING}", frames, size)
    print(f"logits {errors['logits']:.1e}, worst block {max(list(errors.values())[:-1]):.1e}")
    assert_equal(errors, 28)


@pytest.mark.slow
def test_frames_are_resized_and_cropped_as_transformers_does(tmp_path):
    import torch

    how = egojax.load(write_tiny_vjepa2(tmp_path / "m")).config.preprocessing
    image = noise(1, 73, 100)[0].repeat(3, 0).repeat(3, 1)
    pixels = torch.tensor(image).permute(2, 0, 1)[None].float()
    theirs = torch.nn.functional.interpolate(pixels, (73, 100), mode="bilinear", antialias=True)
    expected = theirs[0, :, 5:69, 18:82].permute(1, 2, 0)
    np.testing.assert_allclose(fixed_view(FrameSize(300, 219), how).render(image), expected, atol=1)
