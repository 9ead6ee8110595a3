"""Feature extraction as one streaming stage."""

import numpy as np

from tragus._support.kernel import ArraySpec, Dimension, allocate_scratch, copy_entry_point, entry_point, kernel
from tragus.dsp.covariance import COVARIANCE_SHAPE
from tragus.dsp.fixed_point import LEVEL_SHIFT, compute_log2_q8, saturate_int8
from tragus.dsp.spectral_stage import PAIR_SPEC
from tragus.features.filterbank import sum_bands
from tragus.features.interaural import BAND_COHERENCE, BAND_POWER, compute_ccf_and_ild, transpose_ccf
from tragus.features.levels import FINE_STRUCTURE_STATE, compute_fine_structure, compute_frame_levels
from tragus.features.mask import apply_tf_mask
from tragus.features.mask_features import MASK_FEATURE_STATE, compute_mask_features
from tragus.features.onset_rule import apply_onset_mask
from tragus.features.settings import (
    DIRECT_PATH,
    DIRECT_PATH_COHERENCE,
    DIRECT_PATH_WEIGHT,
    FINE_STRUCTURE,
    FRAME_LEVELS,
    MAX_BAND_COUNT,
    MAX_LAG_COUNT,
    MIXTURE,
    MIXTURE_COHERENCE,
    NOISE,
    SNR,
    WEIGHTING_COUNT,
    Features,
    FrontEndSettings,
)
from tragus.features.tables import FEATURE_TABLES, LANE_COUNT, make_feature_tables
from tragus.framing import BIN_COUNT, FRAMES_PER_BLOCK

_MIN_POWER = 2**15  # about -125 dBFS
_MIN_WEIGHT = 2**20  # a sixteenth of one unmasked bin at a band's centre

_STATE = np.dtype(
    [
        ("mask", MASK_FEATURE_STATE),
        ("fine_structure", FINE_STRUCTURE_STATE),
        ("onset_peak_power", np.int64, BIN_COUNT),
        ("log_peak_q8", np.int64),
    ]
)
_BANDS = Dimension("bands", 1, MAX_BAND_COUNT)
_WEIGHTINGS = Dimension("weightings", 1, WEIGHTING_COUNT)


class FeatureExtractor:
    """Computes the features of one pair of microphones from its spectra."""

    def __init__(self, settings: FrontEndSettings) -> None:
        self._extract_features = copy_entry_point(_extract_features)
        self._tables = make_feature_tables(settings)
        self._state = np.zeros(1, _STATE)

    def reset(self) -> None:
        self._state.fill(0)

    def extract_features(self, pair: np.ndarray, features: Features) -> None:
        """Write the features of one block's `pair` spectrum into `features`, such as the network's input tensors."""
        self._extract_features(pair, self._tables, self._state, *features)

    def extract_mask_features(self, pair: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each frame's normalized covariance and mask features, in place of the network's features."""
        _extract_mask_features(pair, self._state)
        mask_state = self._state["mask"][0]
        frame_count = pair["frame_count"][0]
        return mask_state["normalized_q14"][:frame_count].copy(), mask_state["features"][:frame_count].copy()


@entry_point(
    pairs=PAIR_SPEC,
    all_tables=ArraySpec(FEATURE_TABLES, 1),
    states=ArraySpec(_STATE, 1),
    ccf=ArraySpec(np.int8, Dimension("lags", 1, MAX_LAG_COUNT), _BANDS, _WEIGHTINGS),
    ild=ArraySpec(np.int8, _BANDS, _WEIGHTINGS),
    levels=ArraySpec(np.int8, _BANDS, Dimension("columns", FRAME_LEVELS + 1, FRAME_LEVELS + FRAMES_PER_BLOCK)),
)
def _extract_features(
    pairs: np.ndarray, all_tables: np.ndarray, states: np.ndarray, ccf: np.ndarray, ild: np.ndarray, levels: np.ndarray
) -> None:
    pair = pairs[0]
    tables = all_tables[0]
    state = states[0]
    band_count = len(levels)
    group_count = (len(ccf) + LANE_COUNT - 1) // LANE_COUNT
    grouped_ccf = allocate_scratch((WEIGHTING_COUNT, group_count, band_count, LANE_COUNT), np.int8)
    mixture = allocate_scratch((2, band_count), np.int64)
    compute_ccf_and_ild(pair.mixture_covariance[:], _MIN_POWER, tables, grouped_ccf[MIXTURE], ild[:, MIXTURE], mixture)
    frames = pair.frame_covariances[:]
    state.log_peak_q8 = compute_frame_levels(frames, tables.filterbank, state.log_peak_q8, levels[:, FRAME_LEVELS:])
    if ccf.shape[2] < WEIGHTING_COUNT:
        transpose_ccf(grouped_ccf, ccf)
        return

    masked_covariance = allocate_scratch(COVARIANCE_SHAPE, np.int64)
    if tables.hidden_unit_count > 0:
        compute_mask_features(pair, state.mask)
        apply_tf_mask(state.mask, pair.frame_count, tables, masked_covariance)
    else:
        apply_onset_mask(pair, state.onset_peak_power[:], masked_covariance)
    direct = allocate_scratch((2, band_count), np.int64)
    compute_ccf_and_ild(masked_covariance, _MIN_WEIGHT, tables, grouped_ccf[DIRECT_PATH], ild[:, DIRECT_PATH], direct)
    noise = allocate_scratch((2, band_count), np.int64)
    compute_ccf_and_ild(pair.noise_covariance[:], _MIN_POWER, tables, grouped_ccf[NOISE], ild[:, NOISE], noise)
    transpose_ccf(grouped_ccf, ccf)

    floors = allocate_scratch(band_count, np.int64)
    sum_bands(pair.noise.floor[:], tables.filterbank, floors)
    for band in range(band_count):
        levels[band, SNR] = _compute_excess_level(mixture[BAND_POWER, band], floors[band])
        levels[band, DIRECT_PATH_WEIGHT] = _compute_excess_level(direct[BAND_POWER, band], 2 * _MIN_WEIGHT)
        levels[band, MIXTURE_COHERENCE] = mixture[BAND_COHERENCE, band]
        levels[band, DIRECT_PATH_COHERENCE] = direct[BAND_COHERENCE, band]
    compute_fine_structure(pair.power[:], tables.filterbank, state.fine_structure, levels[:, FINE_STRUCTURE:])


@entry_point(pairs=PAIR_SPEC, states=ArraySpec(_STATE, 1))
def _extract_mask_features(pairs: np.ndarray, states: np.ndarray) -> None:
    compute_mask_features(pairs[0], states[0].mask)


@kernel
def _compute_excess_level(power: int, reference: int) -> int:
    """Return the level of `power` over `reference` in steps of 0.376 dB, and 0 where it is lower."""
    return saturate_int8(max(compute_log2_q8(power) - compute_log2_q8(reference), 0) >> LEVEL_SHIFT)
