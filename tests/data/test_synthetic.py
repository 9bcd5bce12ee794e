import numpy as np
import pytest

from egojax.data.gaze import Event
from egojax.data.synthetic.scene import Scene


@pytest.mark.parametrize("share", [0, 0.3, 1])
def test_misleading_gaze_moves_to_another_plate_and_changes_nothing_else(share):
    elsewhere = []
    for number in range(500):
        clean, scene = Scene.draw(0, number), Scene.draw(0, number, share)
        assert scene.action == clean.action and (scene.places == clean.places).all()
        point, event = scene.gaze(0.5)
        if event == Event.FIXATION:
            elsewhere.append(np.abs(scene.plates(0.5) - point).sum(1).argmin() != scene.attended)
    assert np.mean(elsewhere) == pytest.approx(share, abs=0.06 if 0 < share < 1 else 0)
