"""The compact network's training targets and losses."""

import numpy as np
from keras import ops

from tragus.models.tensors import MAIN_LOGIT, OFFSET, OFFSET_UNIT_DEG, PRESENCE_LOGIT
from tragus_training.learning.grid import AZIMUTHS_DEG
from tragus_training.learning.layers import Tensor

# A label ramps from 1 to 0 between these two times after a talker's last sound.
_SPEECH_RAMP_S = (0.35, 0.6)  # bridges the gaps between words
_PRESENCE_RAMP_S = (0.22, 0.34)

# Blocks that the VAD loss masks.
_ONSET_BLOCK_COUNT = 2  # too little of a word to distinguish it from a bark
_CARRYOVER_BLOCK_COUNT = 10  # until speech in a state carried over from another scene has decayed

_SEGMENT_BLOCK_COUNT = 16
_SEGMENT_LOSS_WEIGHT = 0.25
_PRESENCE_LOSS_WEIGHT = 0.2
_OFFSET_LOSS_WEIGHT = 0.6
_MOVING_TALKER_WEIGHT = 2.0  # few scenes have one, and tracking it is the slowest behaviour to converge


def make_vad_targets(truth: np.ndarray, is_reset: np.ndarray) -> np.ndarray:
    """Return the (scenes, blocks, 2) speech label and loss mask. `is_reset` marks scenes with a zero initial state."""
    label = _compute_label_ramp(truth["silent_s"][..., 0], _SPEECH_RAMP_S)
    delayed_label = np.pad(label, [(0, 0), (_ONSET_BLOCK_COUNT, 0)])[:, : label.shape[1]]
    mask = (label == 0) | (delayed_label > 0)
    mask[~is_reset, :_CARRYOVER_BLOCK_COUNT] = False
    return np.stack([label, mask], axis=-1).astype(np.float32)


def compute_vad_loss(target: Tensor, logits: Tensor) -> Tensor:
    """Sum the cross entropy of each block and that of the maximum logit in each one-second segment.

    The second term matters because one block above the threshold is enough for a detection, true or false.
    """
    label, mask, logits = target[..., 0], target[..., 1], logits[..., 0]
    block_loss = ops.mean(mask * ops.binary_crossentropy(label, logits, from_logits=True))
    if logits.shape[1] < _SEGMENT_BLOCK_COUNT:
        return block_loss
    is_silence = ops.all(_split_segments((label == 0) & (mask > 0)), axis=-1)
    is_speech = ops.mean(_split_segments(label * mask), axis=-1) > 0.6
    max_logit = ops.max(_split_segments(logits), axis=-1)
    false_alarm_loss = ops.where(is_silence, ops.softplus(max_logit), 0)
    missed_detection_loss = ops.where(is_speech, ops.softplus(-max_logit), 0)
    return block_loss + _SEGMENT_LOSS_WEIGHT * ops.mean(false_alarm_loss + missed_detection_loss)


def make_doa_targets(truth: np.ndarray) -> np.ndarray:
    """Return (..., talkers, 4): azimuth, probability of being the main talker, presence, and offset-loss weight."""
    speech = _compute_label_ramp(truth["silent_s"], _SPEECH_RAMP_S)
    presence = _compute_label_ramp(truth["silent_s"], _PRESENCE_RAMP_S)
    amplitude = np.sqrt(truth["power"]) * (presence + 1e-3 * speech)
    main_probability = amplitude / (amplitude.sum(axis=-1, keepdims=True) + 1e-12) * speech[..., :1]
    scene_weight = np.where(truth["scene"]["kind"] == b"walker", _MOVING_TALKER_WEIGHT, 1)
    offset_weight = np.maximum(main_probability, 0.5 * presence) * scene_weight[..., None]
    return np.stack([truth["azimuth_deg"], main_probability, presence, offset_weight], axis=-1).astype(np.float32)


def compute_doa_loss(target: Tensor, outputs: Tensor, entropy_lambda: float) -> Tensor:
    """Sum the main-talker, presence and offset losses of (..., directions * 3) `outputs`."""
    azimuth_deg, main_probability, presence, offset_weight = ops.split(target, 4, axis=-1)  # each (..., talkers, 1)
    true_offset_deg = azimuth_deg - AZIMUTHS_DEG.astype(np.float32)  # (..., talkers, directions)

    main_labels = ops.sum(main_probability * _compute_gaussian(true_offset_deg, 3), axis=-2)
    main_loss = compute_semiadaptive_entropy(main_labels, outputs[..., MAIN_LOGIT::3], entropy_lambda)

    proximity = ops.clip((12 - ops.abs(true_offset_deg)) / 6, 0, 1)
    presence_labels = ops.max(presence * proximity, axis=-2)
    presence_entropy = ops.binary_crossentropy(presence_labels, outputs[..., PRESENCE_LOGIT::3], from_logits=True)
    presence_loss = ops.sum(presence_entropy, axis=-1)

    # A smoothed L1 loss, so that the estimate is the posterior median.
    offset_deg = ops.expand_dims(outputs[..., OFFSET::3], -2) * OFFSET_UNIT_DEG
    error_deg = ops.sqrt(ops.square(offset_deg - true_offset_deg) + 0.05)
    offset_loss = ops.sum(offset_weight * _compute_gaussian(true_offset_deg, 5) * error_deg, axis=(-2, -1))

    return main_loss + _PRESENCE_LOSS_WEIGHT * presence_loss + _OFFSET_LOSS_WEIGHT * offset_loss


def compute_semiadaptive_entropy(labels: Tensor, logits: Tensor, entropy_lambda: float) -> Tensor:
    """Evaluate equation 5 of Wu et al. (2020). Labels that sum to less than 1 reduce their frame's weight."""
    uniform = ops.mean(labels, axis=-1, keepdims=True)
    return -ops.sum(((1 - entropy_lambda) * labels + entropy_lambda * uniform) * ops.log_softmax(logits), axis=-1)


def _compute_label_ramp(silent_s: np.ndarray, ramp_s: tuple[float, float]) -> np.ndarray:
    return np.interp(silent_s, ramp_s, (1, 0))


def _split_segments(x: Tensor) -> Tensor:
    """Reshape (scenes, blocks) to (scenes, segments, _SEGMENT_BLOCK_COUNT), dropping any remainder."""
    block_count = x.shape[1] // _SEGMENT_BLOCK_COUNT * _SEGMENT_BLOCK_COUNT
    return ops.reshape(x[:, :block_count], (x.shape[0], -1, _SEGMENT_BLOCK_COUNT))


def _compute_gaussian(offset_deg: Tensor, sigma_deg: float) -> Tensor:
    """Return a Gaussian that sums to 1 over the directions."""
    return ops.softmax(-0.5 * ops.square(offset_deg / sigma_deg))
