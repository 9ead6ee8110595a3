"""Measurements that need a pass over a whole file before it is played."""

import logging
import math
from collections.abc import Iterable

import numpy as np

from tragus.errors import require

log = logging.getLogger(__name__)

_MAX_CREST_FACTOR = 16  # over a block's 99th percentile; a larger sample is an outlier
_UNSCALED_PEAKS = (1e-3, 1.0)
_SILENT_PEAK = 1e-30
_MAX_PEAK = 2.0**32  # some programs keep the scale of 32-bit integers
_ACTIVE_POWER_RATIO = 1e-3  # against the loudest block


def measure_float_gain(blocks: Iterable[np.ndarray], name: str) -> float:
    """Return the power of two that scales the peak to at most 1. Outliers do not set it, and are left to clip."""
    peak = outlier_peak = 0.0
    for block in blocks:
        magnitudes = np.abs(block)
        block_peak = float(magnitudes.max())
        require(math.isfinite(block_peak), f"{name} has NaN or infinite samples; export it again")
        outlier_peak = max(outlier_peak, block_peak)
        if block_peak > max(peak, 1):
            limit = _MAX_CREST_FACTOR * np.float64(np.quantile(magnitudes, 0.99, method="lower"))
            block_peak = float(magnitudes[magnitudes <= limit].max())
        peak = max(peak, block_peak)
    require(peak <= _MAX_PEAK, f"{name} has samples up to {peak:g}, beyond any known full scale; export it again")
    is_unscaled = _UNSCALED_PEAKS[0] <= peak <= _UNSCALED_PEAKS[1] or peak < _SILENT_PEAK
    gain = 1.0 if is_unscaled else 2.0 ** -math.ceil(math.log2(peak))
    if outlier_peak * gain > 1:
        log.warning("%s has outlier samples up to %g, which were clipped", name, outlier_peak)
    return gain


def measure_active_bit_rate(blocks: Iterable[tuple[np.ndarray, int]], rate: int) -> float:
    """Return the mean bit rate in kbit/s of the non-silent blocks, each given with the file offset after it."""
    powers, lengths, offsets = np.array([(np.vdot(block, block), len(block), offset) for block, offset in blocks]).T
    # A decoder reads a whole page at once, so the blocks with equal offsets share those bytes.
    page_ends, page_indices = np.unique(offsets, return_inverse=True)
    page_bit_rates = 8e-3 * np.diff(page_ends, prepend=0) * rate / np.bincount(page_indices, lengths)
    is_active = powers >= _ACTIVE_POWER_RATIO * powers.max()
    return float(np.average(page_bit_rates[page_indices[is_active]], weights=lengths[is_active]))
