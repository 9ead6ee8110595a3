"""Runs a template matcher on a stream of blocks."""

import numpy as np

from tragus.estimators.spatial.match import STATISTIC_COUNT, Match, TemplateMatcher
from tragus.estimators.spatial.stft import TEMPLATE_HOP_SIZE, NoiseEstimate, compute_covariances, compute_spectra
from tragus.models.spatial import TEMPLATE_BIN_COUNT

_WINDOW_BLOCK_COUNT = 16  # about one second


class SlidingAccumulator:
    """Keeps a matcher's statistics of the last 16 blocks in a ring buffer."""

    def __init__(self, matcher: TemplateMatcher) -> None:
        self._matcher = matcher
        self._statistics = np.zeros((_WINDOW_BLOCK_COUNT, STATISTIC_COUNT, TEMPLATE_BIN_COUNT), np.float32)
        self.reset()

    def reset(self) -> None:
        """Discard all state, including the noise estimate."""
        self._noise = NoiseEstimate()
        self._overlap = np.zeros((2, 0), np.float32)  # the samples with which the next frame begins
        self._block_count = 0
        self._matcher.reset()
        self.truncate_window(0)

    def add_block(self, samples: np.ndarray) -> None:
        """Add the next float32 (2, samples)."""
        samples = np.concatenate([self._overlap, samples], axis=1)
        dc_offsets = samples.sum(axis=1, keepdims=True) / samples.shape[1]
        covariances = compute_covariances(compute_spectra(samples - dc_offsets))
        frame_count = covariances.shape[1]
        self._overlap = samples[:, frame_count * TEMPLATE_HOP_SIZE :]
        self._noise.update_estimate(covariances)
        row = self._block_count % _WINDOW_BLOCK_COUNT
        self._statistics[row] = self._matcher.compute_statistics(covariances, self._noise)
        self._block_count += 1

    def truncate_window(self, block_count: int) -> None:
        """Discard all but the newest `block_count` blocks."""
        rows = np.arange(self._block_count, self._block_count + _WINDOW_BLOCK_COUNT - block_count)
        self._statistics[rows % _WINDOW_BLOCK_COUNT] = 0

    def find_match(self) -> Match | None:
        return self._matcher.find_match(self._statistics.sum(axis=0), self._noise)
