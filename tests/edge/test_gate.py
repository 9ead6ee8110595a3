"""From a network's output to candidates: peak decoding, the VAD gate's hysteresis, and confidence."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tragus.estimators.gate import Gate
from tragus.estimators.peaks import DecodedPeaks, decode_peak_sequence
from tragus.features.settings import FrontEndSettings
from tragus.models.description import Geometry
from tragus.models.tensors import MAIN_LOGIT, OFFSET, OFFSET_UNIT_DEG, PRESENCE_LOGIT
from tragus.models.tflite import Gating, ModelInfo

GRID_DEG = np.arange(-90, 91, 5.0)
GATING = Gating(speech_on=2, speech_off=-1, second_on=0.5, second_off=-0.5)


def make_gate(**gating_changes):
    gating = replace(GATING, **gating_changes)
    return Gate(ModelInfo("test", Geometry("pair", ""), FrontEndSettings(), tuple(GRID_DEG), gating=gating))


def make_peaks(speech_logit=5.0, main_deg=0.0, mass=0.9, second_logit=-9.0):
    return DecodedPeaks(speech_logit, main_deg, mass, 40.0, second_logit)


def make_output(*talkers):
    """Return a network output with a peak for each (azimuth_deg, logit) of `talkers`."""
    directions = np.zeros((len(GRID_DEG), 3))
    directions[:, PRESENCE_LOGIT] = -9
    for azimuth_deg, logit in talkers:
        is_near = np.abs(GRID_DEG - azimuth_deg) <= 5
        directions[is_near, MAIN_LOGIT] = logit
        directions[is_near, PRESENCE_LOGIT] = logit
        directions[is_near, OFFSET] = (azimuth_deg - GRID_DEG[is_near]) / OFFSET_UNIT_DEG
    return np.append(3.0, directions)


def count_candidates(peak_sequence):
    gate = make_gate()
    return [len(gate.select_candidates(peaks)) for peaks in peak_sequence]


def compute_confidences(gate, azimuths_deg):
    return [gate.select_candidates(make_peaks(main_deg=azimuth_deg))[0].confidence for azimuth_deg in azimuths_deg]


@given(st.floats(-90, 90))
def test_peak_is_interpolated_between_grid_angles(azimuth_deg):
    (peaks,) = decode_peak_sequence([make_output((azimuth_deg, 12))], GRID_DEG)
    assert peaks.main_deg == pytest.approx(azimuth_deg, abs=0.01)
    assert peaks.mass > 0.99
    assert peaks.second_logit <= -9


def test_lower_peak_is_second_talker_and_reduces_main_mass():
    (peaks,) = decode_peak_sequence([make_output((-31, 10), (42, 10 + np.log(3)))], GRID_DEG)
    assert (peaks.main_deg, peaks.second_deg, peaks.mass) == pytest.approx((42, -31, 0.75), abs=0.01)
    assert peaks.second_logit == pytest.approx(10)


def test_speech_threshold_has_hysteresis():
    logits = [1.9, 2.1, 0, -0.9, -1.1, 0, 1.9]
    assert count_candidates(make_peaks(logit) for logit in logits) == [0, 1, 1, 1, 0, 0, 0]


def test_second_talker_threshold_has_hysteresis():
    logits = [0.4, 0.6, -0.4, -0.6, 0.4]
    assert count_candidates(make_peaks(second_logit=logit) for logit in logits) == [1, 2, 2, 1, 1]


def test_first_block_of_speech_has_no_second_talker():
    logits = [3, 3, -3, 3, 3]
    assert count_candidates(make_peaks(logit, second_logit=5) for logit in logits) == [1, 2, 0, 1, 2]


def test_close_restores_onset_threshold():
    gate = make_gate()
    gate.select_candidates(make_peaks())
    gate.close()
    assert gate.select_candidates(make_peaks(speech_logit=0)) == ()


def test_uncalibrated_confidence_equals_peak_mass():
    (candidate,) = make_gate().select_candidates(make_peaks(mass=0.7))
    assert candidate.confidence == pytest.approx(0.7, abs=0.001)


def test_confidence_rises_with_peak_age_and_resets_after_jump():
    first, second, third, after_jump = compute_confidences(make_gate(onset_penalty=2), (0, 3, 1, 30))
    assert first < second < third < 0.9
    assert after_jump == first


def test_axis_loss_applies_only_toward_endfire():
    confidences = compute_confidences(make_gate(axis_loss=0.4), (0, -45, 60, -85))
    assert confidences == pytest.approx([0.9, 0.9, 0.72, 0.54], abs=0.002)
