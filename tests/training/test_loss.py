"""The compact network's training targets and losses."""

import numpy as np
import pytest
from scipy import special

from support.truth import make_truth
from tragus_training.learning.loss import (
    compute_doa_loss,
    compute_semiadaptive_entropy,
    make_doa_targets,
    make_vad_targets,
)


def test_vad_target_bridges_word_gap_but_not_pause():
    truth = make_truth((10, 20, 0), (24, 30, 0), (50, 60, 0))[None]
    speech, weights = make_vad_targets(truth, is_reset=np.array([True]))[0].T
    assert speech[10:35].tolist() == [1] * 25
    assert not speech[:10].any()
    assert not speech[39:50].any()
    assert np.flatnonzero(weights == 0).tolist() == [10, 11, 50, 51]  # the first two blocks of each word


def test_vad_loss_ignores_first_blocks_with_carried_over_state():
    _, weights = make_vad_targets(make_truth()[None], is_reset=np.array([False]))[0].T
    assert weights.tolist() == [0] * 10 + [1] * 90


def test_doa_target_splits_between_equal_talkers_and_is_zero_in_silence():
    _, fraction, is_present, _ = np.moveaxis(make_doa_targets(make_truth((10, 30, -30), (20, 30, 40))), -1, 0)
    assert fraction[[5, 15, 29, 60]].tolist() == [
        pytest.approx(row, abs=0.01) for row in ([0, 0, 0], [1, 0, 0], [0.5, 0.5, 0], [0, 0, 0])
    ]
    assert is_present[29].tolist() == [1, 1, 0]


def test_doa_loss_is_minimal_at_true_angle():
    target = make_doa_targets(make_truth((10, 30, 22))[None, 20:21])
    grid_deg = np.arange(-90, 91, 5.0)

    def compute_loss(angle_deg):
        offset_deg = angle_deg - grid_deg
        output = np.stack([-0.5 * (offset_deg / 3) ** 2, 9 - np.abs(offset_deg), offset_deg / 2], axis=1)
        return float(compute_doa_loss(target, output.reshape(1, 1, -1).astype(np.float32), 0)[0, 0])

    assert min(range(10, 35), key=compute_loss) == 22


def test_semiadaptive_entropy_is_equation_5():
    logits = np.random.default_rng(0).standard_normal(37).astype(np.float32)
    log_p = special.log_softmax(logits)
    actual = compute_semiadaptive_entropy(np.eye(37, dtype=np.float32)[4], logits, 0.9)
    assert float(actual) == pytest.approx(-0.1 * log_p[4] - 0.9 * log_p.mean(), rel=1e-5)
