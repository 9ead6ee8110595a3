"""Filterbanks that act on STFT bins by their power response."""

import numpy as np

from tragus._support.kernel import Record, kernel
from tragus.dsp.fixed_point import to_fixed_point
from tragus.features.settings import MAX_BAND_COUNT
from tragus.framing import BIN_COUNT, BIN_HZ

_MIN_GAIN = 0.01  # a band ends where its power response is 20 dB down
_POINTS_PER_BIN = 17

FILTERBANK = np.dtype(
    [
        ("gains", np.int16, (MAX_BAND_COUNT, BIN_COUNT)),  # Q10
        ("spans", np.uint32, (MAX_BAND_COUNT, 2)),  # each band's first bin, and the one after its last
        ("gain_sums", np.int64, MAX_BAND_COUNT),
    ]
)


def fill_filterbank(filterbank: Record, gains: np.ndarray) -> None:
    """Fill a FILTERBANK record from (bands, BIN_COUNT) power `gains` of up to 1."""
    band_count = len(gains)
    gains_q10 = to_fixed_point(gains, 10)
    filterbank["gains"][:band_count] = gains_q10
    filterbank["spans"][:band_count] = [(bins[0], bins[-1] + 1) for bins in map(np.flatnonzero, gains)]
    filterbank["gain_sums"][:band_count] = gains_q10.sum(axis=1)


def compute_gammatone_gains(centres_hz: np.ndarray) -> np.ndarray:
    """Return the (bands, BIN_COUNT) power response of fourth-order gammatone filters, averaged over each bin."""
    frequencies_hz = BIN_HZ[:, None] + np.linspace(-0.5, 0.5, _POINTS_PER_BIN) * BIN_HZ[1]
    gains = np.empty((len(centres_hz), BIN_COUNT))
    for band, centre_hz in enumerate(centres_hz):
        bandwidth_hz = 1.019 * 24.7 * (4.37 * centre_hz / 1_000 + 1)  # 1.019 ERB (Glasberg and Moore, 1990)
        response = (1 + ((frequencies_hz - centre_hz) / bandwidth_hz) ** 2) ** -4
        gains[band] = response.mean(axis=1)
    gains[:, 0] = 0  # DC has no phase
    gains /= gains.max(axis=1, keepdims=True)
    return np.where(gains < _MIN_GAIN, 0, gains)


@kernel
def sum_bands(spectrum: np.ndarray, filterbank: Record, sums: np.ndarray) -> None:
    """Fill (bands,) `sums` with each band's weighted sum. Gains are Q10 and powers sum below 2**53, so it fits."""
    for band in range(len(sums)):
        total = 0
        for k in range(filterbank.spans[band, 0], filterbank.spans[band, 1]):
            total += filterbank.gains[band, k] * spectrum[k]
        sums[band] = total
