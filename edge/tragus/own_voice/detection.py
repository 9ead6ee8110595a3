"""Own-voice and double-talk detection as one streaming stage, in integers. docs/fixed-point.md specifies it."""

import numpy as np

from tragus._support.kernel import ArraySpec, Record, allocate_scratch, entry_point, kernel
from tragus.dsp.covariance import COVARIANCE_SHAPE
from tragus.dsp.spectral_stage import PAIR_SPEC
from tragus.features.filterbank import FILTERBANK
from tragus.features.levels import FINE_STRUCTURE_FEATURE_COUNT, FINE_STRUCTURE_STATE, compute_fine_structure
from tragus.framing import BIN_COUNT
from tragus.own_voice.activity import ACTIVITY_FEATURE_COUNT, ACTIVITY_STATE, BAND_COUNT, compute_activity_features
from tragus.own_voice.classifier import AVERAGE_COUNT, classify_block
from tragus.own_voice.double_talk import (
    DOUBLE_TALK_FEATURE_COUNT,
    SRP_DIRECTION_COUNT,
    accumulate_srp,
    compute_band_features,
)
from tragus.own_voice.mask import MASK, OUTPUT_COUNT, apply_double_talk_mask
from tragus.own_voice.mask_features import MASK_STATE, compute_double_talk_mask_features
from tragus.own_voice.weights import OWN_VOICE_WEIGHTS

HANGOVER_BLOCK_COUNT = 14  # double-talk detection runs until 0.9 s after the own voice, while its reverberation decays
INACTIVE_LOGIT = -(2**31)

# The coefficients for one enrolled voice on one device. tragus.own_voice.tables fills them.
VOICE_TABLES = np.dtype(
    [
        ("filterbank", FILTERBANK),  # rectangular bands
        ("null", np.int16, COVARIANCE_SHAPE),  # Q14, as are the next three
        ("voice_covariance", np.int16, COVARIANCE_SHAPE),  # normalized
        ("diffuse_covariance", np.int16, COVARIANCE_SHAPE),
        ("beams", np.int16, (SRP_DIRECTION_COUNT, *COVARIANCE_SHAPE)),
        ("diffuse_depth", np.int16, BIN_COUNT),  # the null's attenuation of diffuse sound, in steps of 0.376 dB
        ("enrolled_depth", np.int16),  # its further attenuation of the enrollment, in steps of 0.5 dB
        ("log_aperture", np.int16),  # Q4 octaves of the maximum TDOA, from 400 microseconds
    ]
)

_STATE = np.dtype(
    [
        ("activity", ACTIVITY_STATE),
        ("mask", MASK_STATE),
        ("fine_structure", FINE_STRUCTURE_STATE),
        ("hangover", np.int64),  # blocks left
        ("activity_averages", np.int32, AVERAGE_COUNT),
        ("double_talk_averages", np.int32, AVERAGE_COUNT),
        ("srp_map", np.int32, SRP_DIRECTION_COUNT),
        ("external_covariance", np.int16, COVARIANCE_SHAPE),
        ("features", np.int16, ACTIVITY_FEATURE_COUNT + DOUBLE_TALK_FEATURE_COUNT),
    ]
)


class OwnVoiceDetector:
    """Detects the own voice, and detects and localizes an external talker who speaks over it.

    Args:
        tables: An array of one VOICE_TABLES record.
        weights: An array of one OWN_VOICE_WEIGHTS record.

    Attributes:
        state: One record, updated in place, which training and the golden vectors read.
    """

    def __init__(self, tables: np.ndarray, weights: np.ndarray) -> None:
        self._tables = tables
        self._weights = weights
        self._states = np.zeros(1, _STATE)
        self.state = self._states[0]

    def reset_talker_state(self) -> None:
        """Discard the external talker's state, and keep the noise floor and the reverberation estimate."""
        self.state["srp_map"].fill(0)
        self.state["double_talk_averages"].fill(0)

    def reset(self) -> None:
        self._states.fill(0)

    def process_pair(self, pair: np.ndarray) -> tuple[int, int]:
        """Return the Q8 logits of the own voice and of an external talker, for one block's `pair` spectrum.

        The second is INACTIVE_LOGIT once the hangover after the own voice has expired.
        """
        return _detect_own_voice(pair, self._tables, self._weights, self._states)


@entry_point(
    pairs=PAIR_SPEC,
    voices=ArraySpec(VOICE_TABLES, 1),
    all_weights=ArraySpec(OWN_VOICE_WEIGHTS, 1),
    states=ArraySpec(_STATE, 1),
)
def _detect_own_voice(
    pairs: np.ndarray, voices: np.ndarray, all_weights: np.ndarray, states: np.ndarray
) -> tuple[int, int]:
    weights = all_weights[0]
    state = states[0]
    activity_features = state.features[:ACTIVITY_FEATURE_COUNT]
    compute_activity_features(pairs[0], voices[0], state.activity, activity_features)
    own_logit = classify_block(activity_features, weights.activity, state.activity_averages[:])

    is_own_voice = own_logit > 0
    if is_own_voice and state.hangover == 0:
        state.srp_map[:] = 0
        state.double_talk_averages[:] = 0
    state.hangover = HANGOVER_BLOCK_COUNT if is_own_voice else max(state.hangover - 1, 0)
    if state.hangover == 0:
        return own_logit, INACTIVE_LOGIT

    compute_double_talk_mask_features(pairs[0], voices[0], state.activity, is_own_voice, state.mask)
    _compute_double_talk_features(voices[0], weights.mask, state)
    return own_logit, classify_block(state.features[:], weights.double_talk, state.double_talk_averages[:])


@kernel
def _compute_double_talk_features(voice: Record, mask_weights: Record, state: Record) -> None:
    mask_sums_q10 = allocate_scratch((OUTPUT_COUNT, BIN_COUNT), np.int32)
    apply_double_talk_mask(state.mask, mask_weights, voice, state.external_covariance[:], mask_sums_q10)
    fine_structure = allocate_scratch((BAND_COUNT, FINE_STRUCTURE_FEATURE_COUNT), np.int8)
    compute_fine_structure(state.activity.residual[:], voice.filterbank, state.fine_structure, fine_structure)
    features = state.features[ACTIVITY_FEATURE_COUNT:]
    compute_band_features(state.mask.features[:], mask_sums_q10[MASK], fine_structure, features)
    accumulate_srp(state.external_covariance[:], voice, state.srp_map[:], features)
