"""Training of the three networks in sequence, since the features of each depend on those before it."""

import logging
from collections.abc import Sequence

import numpy as np

from tragus.own_voice.weights import OWN_VOICE_WEIGHTS
from tragus_training.learning.own_voice.detectors import train_detector
from tragus_training.learning.own_voice.examples import OwnVoiceExample, add_enrollment_drift
from tragus_training.learning.own_voice.labels import (
    extract_double_talk_srp,
    extract_mask_windows,
    make_activity_sequence,
    make_double_talk_sequence,
)
from tragus_training.learning.own_voice.mask import fit_srp_scale, train_mask_estimator

log = logging.getLogger(__name__)

_SRP_SCALE_STRIDE = 8  # one scalar needs only a subset of the examples
_DRIFT_PROBABILITY = 0.45  # leakage past a stale null resembles a talker near the own voice, so it must be common


def train_own_voice_weights(examples: Sequence[OwnVoiceExample], seed: int) -> np.ndarray:
    """Return an array of one WEIGHTS record."""
    weights = np.zeros(1, OWN_VOICE_WEIGHTS)
    log.info("training the own-voice activity detector")
    weights["activity"] = train_detector([make_activity_sequence(example, weights) for example in examples], seed)

    log.info("training the mask estimator")
    rng = np.random.default_rng(seed)
    windows = [window for example in examples for window in extract_mask_windows(example, weights, rng)]
    weights["mask"] = train_mask_estimator(windows, seed)
    srp_samples = [extract_double_talk_srp(example, weights) for example in examples[::_SRP_SCALE_STRIDE]]
    weights["sharpness"] = fit_srp_scale(*map(np.concatenate, zip(*srp_samples, strict=True)))

    log.info("training the double-talk detector")
    rng = np.random.default_rng(seed)
    augmented = (
        add_enrollment_drift(example, rng) if rng.random() < _DRIFT_PROBABILITY else example for example in examples
    )
    weights["double_talk"] = train_detector(
        [make_double_talk_sequence(example, weights) for example in augmented], seed
    )
    return weights
