"""A floating-point STFT with any frame size, for the methods and measurements that specify their own frames."""

from functools import lru_cache

import numpy as np

from tragus.dsp.covariance import LEFT, RIGHT


def compute_float_stft(samples: np.ndarray, window: np.ndarray, hop_size: int) -> np.ndarray:
    """Return the (..., frames, len(window) // 2 + 1) spectra of (..., samples), without padding."""
    frames = samples.take(_make_frame_indices(samples.shape[-1], len(window), hop_size), axis=-1)
    return np.fft.rfft(frames * window)


def compute_float_covariance(spectra: np.ndarray) -> np.ndarray:
    """Return the (COMPONENT_COUNT, ...) spatial covariance of complex (2, ...) `spectra`."""
    cross = spectra[RIGHT] * spectra[LEFT].conj()
    return np.concatenate([np.square(np.abs(spectra)), cross.real[None], cross.imag[None]])


@lru_cache(maxsize=2)
def _make_frame_indices(sample_count: int, frame_size: int, hop_size: int) -> np.ndarray:
    starts = np.arange(0, sample_count - frame_size + 1, hop_size)
    return starts[:, None] + np.arange(frame_size)
