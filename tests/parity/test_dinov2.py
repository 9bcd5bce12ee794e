import numpy as np
import pytest

import egojax
from egojax.data.frames import FrameSize
from egojax.data.views import fixed_view
from tests.helpers import noise
from tests.hub import COMMIT, SMALL, write_tiny_dinov2

pytest.importorskip("transformers")
from tests.parity import dinov2_case


@pytest.mark.slow
@pytest.mark.parametrize("registers", [0, 3])
@pytest.mark.parametrize("size", [(70, 70), (28, 45), (131, 100)])
def test_random_weights_at_any_size(tmp_path, registers, size):
    errors = dinov2_case.errors(write_tiny_dinov2(tmp_path / "m", registers), *size)
    assert len(errors) == 4 and max(errors.values()) < dinov2_case.TOLERANCE


@pytest.mark.full_size
@pytest.mark.parametrize("name", [f"{SMALL}@{COMMIT}", "facebook/dinov2-small"])
@pytest.mark.parametrize("size", [(224, 224), (150, 570)])
def test_the_published_weights(name, size):
    errors = dinov2_case.errors(f"hf://{name}", *size)
    print(name, size, f"{max(errors.values()):.1e}")
    assert len(errors) == 14 and max(errors.values()) < dinov2_case.TOLERANCE


@pytest.mark.slow
def test_frames_are_resized_and_normalised_as_its_authors_do(tiny_dinov2):
    import torch

    task, image = (
        egojax.load(tiny_dinov2).task,
        noise(1, 75, 100)[0].repeat(5, 0).repeat(5, 1) // 2 + 64,
    )
    ours = fixed_view(FrameSize(500, 375), task.preprocessing).render(image)
    pixels = torch.tensor(image).permute(2, 0, 1)[None] / 255
    theirs = torch.nn.functional.interpolate(pixels, 224, mode="bicubic", antialias=True)
    expected = (theirs[0].permute(1, 2, 0).numpy() - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
    # Each of the two passes rounds to whole levels.
    np.testing.assert_allclose(task.inputs({"rgb": ours})["rgb"], expected, atol=1.2 / 255 / 0.224)
