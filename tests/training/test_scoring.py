"""Ground truth, metrics and calibration, on cases with known results."""

import numpy as np
import pytest
from scipy import special

from support.truth import BLOCK_COUNT, make_truth
from tragus import Source
from tragus.models.confidence import calibrate_confidence
from tragus_training.evaluation.scoring import DIRECTION, Score, predict_single_source, to_predictions
from tragus_training.learning.calibration import fit_calibration


def score_reports(truth, *reports):
    """Take reports as (start block, end block, degrees, confidence), and return the metrics."""
    sources_by_block = [[] for _ in range(BLOCK_COUNT)]
    for start, end, *source_fields in reports:
        for sources in sources_by_block[start:end]:
            sources.append(Source(1, *source_fields))
    return Score(truth, to_predictions(sources_by_block)).compute_metrics()


def test_truth_lists_latest_talker_first():
    truth = make_truth((10, 20, -30), (30, 40, 50))
    assert truth["azimuth_deg"][[15, 25, 35], 0].tolist() == [-30, -30, 50]
    assert truth["silent_s"][35].tolist() == pytest.approx([0, 16 * 0.064, np.inf])
    assert truth["turn_s"][35, 0] == pytest.approx(6 * 0.064)


def test_perfect_predictions_have_zero_errors_and_one_block_of_latency():
    metrics = score_reports(make_truth((20, 50, 30)), (20, 55, 30, 1))
    assert {name: value for name, value in metrics.items() if value > 0} == {"median_delay_ms": pytest.approx(64)}
    assert metrics["error_deg"] == metrics["false_alarm_%"] == metrics["turns_missed_%"] == 0


def test_angle_errors_exclude_turn_onset():
    metrics = score_reports(make_truth((20, 50, 30)), (20, 24, -60, 0.5), (24, 55, 34, 1))
    assert (metrics["error_deg"], metrics["gross_%"], metrics["first_sure_wrong_%"]) == (4, 0, 0)
    assert metrics["median_delay_ms"] == pytest.approx(5 * 64)


def test_last_angle_is_held_during_missed_speech():
    metrics = score_reports(make_truth((20, 50, 30)), (20, 37, 45, 1))
    assert (metrics["error_deg"], metrics["gross_%"], metrics["unheard_%"]) == (15, 100, pytest.approx(100 * 15 / 28))


def test_lateral_error_mirrors_rear_predictions_to_front():
    assert score_reports(make_truth((20, 50, 1)), (20, 55, -178, 1))["error_deg"] == 3


def test_full_circle_metrics_wrap_azimuth_and_skip_unknown_angles():
    true_directions = np.array([(170, 0), (150, 60), (np.nan, np.nan), (0, np.nan)], DIRECTION)
    predictions = predict_single_source([-170, 30, 0, 10], [0, 60, 0, 0])
    metrics = Score(make_truth((0, 100, 0))[50:54], predictions, true_directions).compute_metrics()
    expected = {
        "circle_error_deg": (20 + 120 + 10) / 3,
        "front_back_%": 100 / 3,
        "elevation_error_deg": 0,
        "sphere_error_deg": (20 + np.degrees(np.arccos(0.75 - 0.125))) / 2,
    }
    assert {name: metrics[name] for name in expected} == pytest.approx(expected)


def test_one_detected_block_counts_for_whole_event():
    truth = make_truth((50, 60, 0), (85, 95, 20), events=[(2, 10), (20, 28)])
    metrics = score_reports(truth, (5, 6, 0, 1), (58, 59, 0, 1))
    assert (metrics["sounds_taken_%"], metrics["turns_missed_%"]) == (50, 50)


def test_first_confident_prediction_of_each_turn_is_scored():
    truth = make_truth((20, 30, 0), (60, 70, 40))
    metrics = score_reports(truth, (21, 22, 50, 0.85), (22, 30, 0, 1), (61, 62, -50, 0.7), (62, 70, 40, 1))
    assert metrics["first_sure_wrong_%"] == 50


def test_score_counts_miss_and_false_positive_with_two_sources():
    metrics = score_reports(make_truth((20, 50, -30), (20, 50, 40)), (20, 55, -28, 1), (20, 55, 70, 0.6))
    assert (metrics["missed_of_two_%"], metrics["phantom_%"]) == (50, 100)
    assert metrics["second_calibration_error"] == pytest.approx(0.6)


def test_calibration_error_is_gap_between_confidence_and_accuracy():
    metrics = score_reports(make_truth((20, 60, 0)), (20, 40, 0, 0.95), (40, 60, 30, 0.95))
    assert metrics["calibration_error"] == pytest.approx(0.45)


def test_calibration_corrects_overconfident_model():
    rng = np.random.default_rng(0)
    logits = rng.normal(2, 2, 4_000)
    is_correct = rng.random(len(logits)) < special.expit(0.5 * logits - 1)
    calibration = fit_calibration(special.expit(logits), np.zeros(len(logits)), is_correct)
    assert calibrate_confidence(calibration, special.expit(2), 0) == pytest.approx(0.5, abs=0.03)
    assert calibrate_confidence(calibration, special.expit(4), 0) == pytest.approx(0.73, abs=0.03)


def test_calibration_is_finite_when_all_predictions_are_correct():
    calibration = fit_calibration(np.full(50, 0.9), np.zeros(50), np.ones(50, bool))
    assert 0.99 < calibrate_confidence(calibration, 0.9, 0) < 1
