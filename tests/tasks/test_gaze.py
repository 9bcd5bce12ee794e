import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

from egojax.evaluation.centre_prior import fit_centre_prior
from egojax.evaluation.gaze_metrics import GazeScores, Geometry
from egojax.inference.points import strongest_point
from egojax.tasks.heatmaps import gaze_target, heatmap, heatmap_divergence
from tests.parity.comparing import CASES

WIDE = Geometry(low=(-0.5, 0.0), high=(1.5, 1.0))


@pytest.fixture(scope="module")
def case():
    return np.load(CASES / "gaze_metrics.npz")


def score(maps, points, geometry=None, threshold=None):
    scores = GazeScores()
    for one_map, point in zip(maps, points, strict=True):
        scores.add(np.asarray(one_map), np.asarray(point), geometry or Geometry())
    return scores.result(threshold, paper="glc")


def target(x, y):
    return np.asarray(gaze_target(np.array([x, y]), 64))


def test_targets_match_the_released_code(case):
    tracked = case["kind"] > 0
    error = np.abs(gaze_target(case["gaze"], 64) - case["targets"])[tracked].max()
    assert error < 1e-5 * case["targets"].max()


@pytest.mark.parametrize("copies", [1, 5])
def test_metrics_match_the_released_code(case, copies):
    fixations = case["kind"] == 1
    maps = np.asarray(heatmap(case["logits"].astype(np.float32)))[fixations]
    result = score([*maps] * copies, [*case["gaze"][fixations]] * copies)
    assert result.pop("frames") == copies * fixations.sum()
    assert result == pytest.approx({name: float(case[name]) for name in result}, rel=1e-5)


def test_divergence_of_a_flat_map_from_a_flat_target_is_zero():
    flat = np.full((4, 4), 1 / 16)
    assert heatmap_divergence(np.zeros((4, 4)), flat) == pytest.approx(0, abs=1e-6)
    assert heatmap_divergence(1e3 * np.eye(1, 16).reshape(4, 4), flat) == pytest.approx(1)


def test_gaze_outside_the_crop_counts_against_the_model():
    at_edge = target(1.0, 0.5)
    assert score([at_edge], [(1.0, 0.5)])["recall"] == 1
    assert 0.4 < score([at_edge], [(1.0, 0.5)], WIDE)["recall"] < 0.5
    missed = score([at_edge], [(1.3, 0.5)], WIDE)
    assert missed["f1"] == 0
    assert (
        missed["auc"]
        == (gaussian_filter(np.eye(1, 4096, 32 * 64 + 61).reshape(64, 64), 3.2) == 0).mean()
    )


def test_the_papers_angular_error_takes_the_crop_as_60_degrees():
    assert score([target(0.5, 0.5)], [(1.0, 0.5)])["angular_error"] == pytest.approx(30, abs=1e-3)


def test_a_given_threshold_is_used():
    assert score([target(0.5, 0.5)], [(0.5, 0.5)], threshold=0.0)["precision"] == pytest.approx(
        (target(0.5, 0.5) > 0.001).sum() / 19**2
    )


def test_scoring_nothing_is_an_error():
    with pytest.raises(ValueError, match="no frame"):
        GazeScores().result()


@pytest.mark.parametrize("cells", [16, 32, 64, 128])
def test_a_perfect_map_of_any_size_gives_back_its_point(cells):
    point = np.array([0.25, 0.625])
    logits = 2 * np.log(gaze_target(point, cells) + 1e-12)
    found, confidence = strongest_point(np.asarray(heatmap(logits)))
    np.testing.assert_allclose(found, point, atol=1e-3)
    assert confidence > 0.99


def test_the_point_of_a_split_map_is_on_its_stronger_peak():
    found, confidence = strongest_point(0.6 * target(0.25, 0.5) + 0.4 * target(0.75, 0.5))
    np.testing.assert_allclose(found, (0.25, 0.5), atol=1e-4)
    assert confidence == pytest.approx(0.6, abs=1e-4)


def test_the_centre_prior_sits_on_the_fixations_and_beats_a_plain_fit():
    fixations = np.random.default_rng(0).normal((0.4, 0.6), 0.1, (300, 2))
    prior, _ = fit_centre_prior(fixations)
    np.testing.assert_allclose(strongest_point(prior)[0], (0.4, 0.6), atol=0.02)
    plain = gaussian_filter(target(0.4, 0.6), 6.4)
    assert score([prior] * 300, fixations)["f1"] > score([plain] * 300, fixations)["f1"]


@pytest.mark.parametrize("cells", range(1, 12))
def test_a_target_on_a_coarse_map_peaks_at_the_nearest_cell_up_to_the_edges(cells):
    along = np.linspace(-0.1, 1.1, 121)
    targets = np.asarray(gaze_target(np.stack([along, along[::-1]], 1), cells))
    np.testing.assert_allclose(targets.sum((1, 2)), 1, rtol=1e-5)
    distances = np.abs(np.arange(cells) / cells - along[:, None])
    at_peak = distances[np.arange(121), targets.sum(1).argmax(1)]
    np.testing.assert_allclose(at_peak, distances.min(1), atol=1e-6)


def test_a_broad_map_gets_a_threshold_past_glcs_last():
    broad = gaussian_filter(target(0.5, 0.5), 10)
    scores = GazeScores()
    scores.add(broad, np.array([0.5, 0.5]))
    assert scores.result(paper="glc")["f1"] < 0.3
    # Its level sets are circles around the gaze, so one of them is nearly the target's.
    assert scores.result()["f1"] > 0.95 and scores.result()["threshold"] > 0.5
