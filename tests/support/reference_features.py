"""Equations 2 and 3 of Wu et al. (2020) in float64 SciPy, as the reference for the front end's accuracy."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import signal

from tragus.dsp.stft import WINDOW_FUNCTIONS
from tragus.features.settings import FrontEndSettings
from tragus.framing import FRAME_SIZE, HOP_SIZE, SAMPLE_RATE

_GAMMATONE_TAP_COUNT = 1_024


def compute_reference_features(audio: np.ndarray, settings: FrontEndSettings) -> tuple[np.ndarray, np.ndarray]:
    """Return the (blocks, lags, bands) CCF and the (blocks, bands) ILD in dB. Lags must be whole samples."""
    block_count = len(audio) // settings.block_size
    filters = np.array(
        [signal.gammatone(hz, "fir", numtaps=_GAMMATONE_TAP_COUNT, fs=SAMPLE_RATE)[0] for hz in settings.centres_hz]
    )
    filtered = signal.oaconvolve(audio.T[:, None], filters[None], axes=2)  # (channels, bands, samples)
    padded = np.pad(filtered[..., : block_count * settings.block_size], [(0, 0), (0, 0), (HOP_SIZE, 0)])
    frames = sliding_window_view(padded, FRAME_SIZE, axis=2)[:, :, ::HOP_SIZE]
    left, right = frames * WINDOW_FUNCTIONS[settings.window](FRAME_SIZE + 1)[:-1]  # each (bands, frames, samples)

    def sum_frames(values: np.ndarray) -> np.ndarray:
        """Reduce (bands, frames, n) to (bands, blocks, n)."""
        return values.reshape(settings.band_count, block_count, -1, values.shape[-1]).sum(axis=2)

    lag_indices = FRAME_SIZE - 1 + np.rint(settings.lags_samples).astype(int)
    cross = sum_frames(signal.fftconvolve(right, left[..., ::-1], axes=2)[..., lag_indices])
    left_power = sum_frames(np.square(left).sum(axis=2, keepdims=True))
    right_power = sum_frames(np.square(right).sum(axis=2, keepdims=True))
    ccf = cross / np.sqrt(left_power * right_power)
    ild_db = 10 * np.log10(right_power / left_power)[..., 0]
    return ccf.transpose(1, 2, 0), ild_db.T
