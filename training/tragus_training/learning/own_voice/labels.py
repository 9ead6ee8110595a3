"""The features, labels and sample weights that each of the three networks takes from one example."""

from typing import NamedTuple

import numpy as np

from tragus.own_voice.activity import ACTIVITY_FEATURE_COUNT
from tragus_training.learning.own_voice.examples import OwnVoiceExample
from tragus_training.learning.own_voice.trace import make_spatial_tables, record_detector_trace
from tragus_training.scenes.own_voice import OwnVoiceScene, apply_hangover

WINDOW_BLOCK_COUNT = 6
_MAX_DOUBLE_TALK_WINDOW_COUNT = 4  # from each scene
_MAX_OWN_VOICE_WINDOW_COUNT = 1

_ONSET_BLOCK_COUNT = 3  # the latency allowed for detecting an external talker
_HOLD_BLOCK_COUNT = 4  # the talker's label stays 1 for this long after a word
_RELEASE_BLOCK_COUNT = 9  # and from then until this long after it, the loss is masked
_FALSE_ALARM_WEIGHT = 1.5  # relative to a missed detection
_OTHER_SOUND_WEIGHT = 2.0  # of mistaking another source for the own voice


class TrainingSequence(NamedTuple):
    """A detector's training data, with a row for each block."""

    features: np.ndarray  # int8
    is_active: np.ndarray  # the detector runs in this block
    labels: np.ndarray
    sample_weights: np.ndarray


class MaskWindow(NamedTuple):
    """The mask estimator's training data for WINDOW_BLOCK_COUNT blocks."""

    features: np.ndarray  # int8 (features, frames, bins)
    covariance_q14: np.ndarray  # (components, frames, bins)
    own_voice_covariance_q14: np.ndarray  # (components, bins)
    diffuse_covariance_q14: np.ndarray  # (components, bins)
    steering_q14: np.ndarray  # (directions, components, bins)
    lateral_deg: float  # of the external talker, or NaN if there is none


def make_activity_sequence(example: OwnVoiceExample, weights: np.ndarray) -> TrainingSequence:
    """Label the blocks with own voice, and mask the short gaps between its words."""
    scene = example.scene
    features = record_detector_trace(example, weights).features[:, :ACTIVITY_FEATURE_COUNT]
    sample_weights = np.where(scene.is_external_active & ~scene.is_own_voice_active, _OTHER_SOUND_WEIGHT, 1.0)
    sample_weights[apply_hangover(scene.is_own_voice_active, 2) & ~scene.is_own_voice_active] = 0
    return TrainingSequence(features, np.ones(len(features), bool), scene.is_own_voice_active, sample_weights)


def make_double_talk_sequence(example: OwnVoiceExample, weights: np.ndarray) -> TrainingSequence:
    """Label the blocks with an external talker, and mask their onsets and releases. Non-speech is a negative."""
    scene = example.scene
    trace = record_detector_trace(example, weights)
    labels = apply_hangover(scene.is_external_speech, _HOLD_BLOCK_COUNT)
    is_masked = apply_hangover(scene.is_external_speech, _RELEASE_BLOCK_COUNT) & ~labels
    for source in scene.external_events:
        is_masked[source.blocks[: _ONSET_BLOCK_COUNT - 1]] = source.is_speech
    sample_weights = np.where(labels, 1.0, _FALSE_ALARM_WEIGHT) * ~is_masked
    return TrainingSequence(trace.features, trace.is_hangover, labels, sample_weights)


def extract_mask_windows(example: OwnVoiceExample, weights: np.ndarray, rng: np.random.Generator) -> list[MaskWindow]:
    """Return a few windows that end in double talk or in own voice alone, and lie wholly within the hangover."""
    scene = example.scene
    trace = record_detector_trace(example, weights)
    tables = make_spatial_tables(example)
    lateral_deg = np.where(scene.is_external_speech, scene.lateral_deg, np.nan)
    windows = []
    for last_block in _sample_window_ends(scene, rng):
        blocks = slice(last_block - WINDOW_BLOCK_COUNT + 1, last_block + 1)
        if trace.is_hangover[blocks].all():
            features = np.concatenate(trace.bin_features[blocks]).swapaxes(0, 1).astype(np.int8)
            covariance_q14 = np.concatenate(trace.covariance_q14[blocks]).swapaxes(0, 1)
            windows.append(MaskWindow(features, covariance_q14, *tables, float(lateral_deg[last_block])))
    return windows


def extract_double_talk_srp(example: OwnVoiceExample, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the (blocks, directions) Q11 SRP maps during double talk, and the external talker's lateral angles."""
    scene = example.scene
    is_double_talk = (
        scene.is_own_voice_active & scene.is_external_speech & (scene.external_age_blocks >= _ONSET_BLOCK_COUNT)
    )
    return record_detector_trace(example, weights).srp_map_q11[is_double_talk], scene.lateral_deg[is_double_talk]


def _sample_window_ends(scene: OwnVoiceScene, rng: np.random.Generator) -> np.ndarray:
    follows_own_voice = np.roll(apply_hangover(scene.is_own_voice_active, WINDOW_BLOCK_COUNT), WINDOW_BLOCK_COUNT)
    follows_own_voice[:WINDOW_BLOCK_COUNT] = False
    is_double_talk = follows_own_voice & scene.is_external_speech & (scene.external_age_blocks >= _ONSET_BLOCK_COUNT)
    is_own_voice_only = follows_own_voice & ~apply_hangover(scene.is_external_active, 3 * WINDOW_BLOCK_COUNT)
    double_talk_ends = rng.permutation(np.flatnonzero(is_double_talk))[:_MAX_DOUBLE_TALK_WINDOW_COUNT]
    own_voice_ends = rng.permutation(np.flatnonzero(is_own_voice_only))[:_MAX_OWN_VOICE_WINDOW_COUNT]
    return np.concatenate([double_talk_ends, own_voice_ends])
