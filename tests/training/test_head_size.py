"""The confidence of the bundled `head` on a head of another size."""

import numpy as np

from support.sounds import localize_audio, render_anechoic_talker
from tragus_training.acoustics.array_response import simulate_rigid_sphere


def measure_confidences(azimuth_deg, array_response):
    estimates = localize_audio(render_anechoic_talker(azimuth_deg, array_response))
    return [estimate.confidence for estimate in estimates if estimate.speech]


def test_confidence_on_a_larger_head_is_reduced_near_endfire_only():
    larger_head = simulate_rigid_sphere(1.08 * 0.166, 95, 5)
    assert np.median(measure_confidences(20, larger_head)) > 0.95
    assert max(measure_confidences(75, larger_head)) < 0.92
