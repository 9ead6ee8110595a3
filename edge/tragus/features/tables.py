"""The coefficients of feature extraction, which are its only floating-point computation."""

import math
from functools import lru_cache

import numpy as np

from tragus.dsp.fixed_point import to_fixed_point
from tragus.dsp.stft import make_phasors
from tragus.features.filterbank import FILTERBANK, compute_gammatone_gains, fill_filterbank
from tragus.features.settings import MASK_FEATURE_COUNT, MAX_HIDDEN_UNIT_COUNT, MAX_LAG_COUNT, FrontEndSettings
from tragus.framing import BIN_COUNT, FRAME_SIZE

LANE_COUNT = 40  # lags computed at once; a compile-time constant keeps their sums in vector registers
_LANE_GROUP_COUNT = math.ceil(MAX_LAG_COUNT / LANE_COUNT)

# One record with capacity for any settings, so that one compiled signature serves every model.
FEATURE_TABLES = np.dtype(
    [
        ("steering", np.int16, (_LANE_GROUP_COUNT, BIN_COUNT, 2, LANE_COUNT)),  # zero after the last lag
        ("filterbank", FILTERBANK),
        ("hidden_unit_count", np.int64),  # 0 without a mask estimator
        ("hidden_weights", np.int16, (MAX_HIDDEN_UNIT_COUNT, MASK_FEATURE_COUNT + 1)),
        ("output_weights", np.int32, MAX_HIDDEN_UNIT_COUNT + 1),
    ],
    align=True,
)


@lru_cache(maxsize=8)
def make_feature_tables(settings: FrontEndSettings) -> np.ndarray:
    """Return an array of one FEATURE_TABLES record."""
    tables = np.zeros(1, FEATURE_TABLES)
    record = tables[0]
    fill_filterbank(record["filterbank"], compute_gammatone_gains(settings.centres_hz))

    steering = make_steering_table(settings)
    for group, first_lag in enumerate(range(0, len(settings.lags_samples), LANE_COUNT)):
        lanes = steering[..., first_lag : first_lag + LANE_COUNT]
        record["steering"][group, ..., : lanes.shape[-1]] = lanes

    if weights := settings.mask_weights:
        record["hidden_unit_count"] = len(weights.hidden)
        record["hidden_weights"][: len(weights.hidden)] = weights.hidden
        record["output_weights"][: len(weights.output)] = weights.output
    return tables


def make_steering_table(settings: FrontEndSettings) -> np.ndarray:
    """Return the Q14 (BIN_COUNT, 2, lags) cosine and negated sine of each bin's phase at each lag."""
    cycles = np.arange(BIN_COUNT)[:, None] / FRAME_SIZE * np.array(settings.lags_samples)
    return to_fixed_point(make_phasors(cycles), 14).astype(np.int16)
