"""The front end's settings and the layout of its features. A model carries the settings that it was trained with."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tragus.dsp.stft import WINDOW_FUNCTIONS
from tragus.errors import require
from tragus.framing import BLOCK_SIZE, HOP_SIZE, SAMPLE_RATE

# Three weightings of the spatial covariance. Each gives a CCF and an ILD in every band.
MIXTURE = 0  # unweighted
DIRECT_PATH = 1  # masked to the bins that hold a talker's direct sound
NOISE = 2  # averaged over the bins at the noise floor
WEIGHTING_COUNT = 3

# Columns of Features.levels.
SNR = 0
DIRECT_PATH_WEIGHT = 1
FINE_STRUCTURE = 2  # its depth, its correlation with the previous block, and with the blocks before that
MIXTURE_COHERENCE = 5  # the band's maximum CCF
DIRECT_PATH_COHERENCE = 6
FRAME_LEVELS = 7  # from here on, one column for each frame of the block

MAX_BAND_COUNT = 128
MAX_LAG_COUNT = 181
MAX_HIDDEN_UNIT_COUNT = 64
MASK_FEATURE_COUNT = 14  # tragus.features.mask_features names them

_MAX_LAG_SAMPLES = 64
_MAX_FEATURE_VALUE = 127
_ERB_CORNER_HZ = 1_000 / 4.37


class Features(NamedTuple):
    """int8 arrays for one block, or with a leading axis of blocks."""

    ccf: np.ndarray  # (lags, bands, weightings): the normalized cross-correlation, Q7
    ild: np.ndarray  # (bands, weightings): the right channel's level over the left's, in steps of 0.376 dB
    levels: np.ndarray  # (bands, columns)


@dataclass(frozen=True)
class MaskWeights:
    """The integer weights of the time-frequency mask estimator. In both layers the bias comes last."""

    hidden: tuple[tuple[int, ...], ...]  # (hidden units, MASK_FEATURE_COUNT + 1)
    output: tuple[int, ...]  # (hidden units + 1,)

    def __post_init__(self) -> None:
        row_lengths = {len(row) for row in self.hidden}
        require(
            len(self.hidden) == len(self.output) - 1 <= MAX_HIDDEN_UNIT_COUNT
            and row_lengths == {MASK_FEATURE_COUNT + 1},
            f"the mask estimator needs 1 to {MAX_HIDDEN_UNIT_COUNT} hidden units of {MASK_FEATURE_COUNT} inputs",
        )

        # A pre-activation must fit in 16 bits. The activation then has 9, so the logit fits in 32.
        max_preactivation = max(_MAX_FEATURE_VALUE * sum(map(abs, row[:-1])) + abs(row[-1]) for row in self.hidden)
        output_gain = sum(map(abs, self.output))
        require(max_preactivation < 2**15 and output_gain < 2**21, "the mask estimator's weights could overflow")


@dataclass(frozen=True)
class FrontEndSettings:
    """The defaults give the 32 x 65 map of Wu et al. (2020). A compact model has one lag for each direction."""

    band_count: int = 32
    lags_samples: tuple[float, ...] = tuple(range(-32, 33))  # how far the right channel trails the left
    low_hz: float = 80.0
    high_hz: float = 7_200.0
    block_size: int = BLOCK_SIZE
    window: str = "hann"
    weighting_count: int = WEIGHTING_COUNT  # 1 is the mixture alone, with only the frame levels
    mask_weights: MaskWeights | None = None  # without them, a fixed onset rule gives the direct-path mask

    def __post_init__(self) -> None:
        requirements = {
            f"2 to {MAX_BAND_COUNT} bands": 2 <= self.band_count <= MAX_BAND_COUNT,
            f"3 to {MAX_LAG_COUNT} lags": 3 <= len(self.lags_samples) <= MAX_LAG_COUNT,
            f"lags within {_MAX_LAG_SAMPLES} samples": all(abs(lag) <= _MAX_LAG_SAMPLES for lag in self.lags_samples),
            "50 <= low_hz < high_hz <= 8000": 50 <= self.low_hz < self.high_hz <= SAMPLE_RATE / 2,
            "a block of 256, 512 or 1024 samples": self.block_size in (256, 512, 1_024),
            f"1 or {WEIGHTING_COUNT} weightings": self.weighting_count in (1, WEIGHTING_COUNT),
            f"a window of {' or '.join(WINDOW_FUNCTIONS)}": self.window in WINDOW_FUNCTIONS,
        }
        for requirement, is_met in requirements.items():
            require(is_met, f"the front end needs {requirement}")

    @property
    def block_s(self) -> float:
        return self.block_size / SAMPLE_RATE

    @property
    def centres_hz(self) -> np.ndarray:
        """The bands' centre frequencies, in equal steps on the ERB-rate scale (Glasberg and Moore, 1990)."""
        low_hz = self.low_hz + _ERB_CORNER_HZ
        high_hz = self.high_hz + _ERB_CORNER_HZ
        return np.geomspace(low_hz, high_hz, self.band_count) - _ERB_CORNER_HZ

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        """The shape of each field of one block's `Features`."""
        return {
            "ccf": (len(self.lags_samples), self.band_count, self.weighting_count),
            "ild": (self.band_count, self.weighting_count),
            "levels": (self.band_count, FRAME_LEVELS + self.block_size // HOP_SIZE),
        }
