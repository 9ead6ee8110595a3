"""The time difference of arrival (TDOA), which is positive when the right channel lags: measured, and modelled."""

from typing import NamedTuple

import numpy as np

from tragus.framing import SAMPLE_RATE
from tragus.geometry import SOUND_SPEED_M_S, make_delay_grid, to_unit_vector
from tragus.models.loading import AnyModel
from tragus.models.spatial import TEMPLATE_HZ, SpatialModel

_FRAME_SAMPLES = 256  # short, so that an onset's frame contains few reflections
_HOP_SAMPLES = 128
FREQUENCIES_HZ = np.fft.rfftfreq(_FRAME_SAMPLES, 1 / SAMPLE_RATE)
_BAND_HZ = (300, 6_000)
_SEARCH_STEP_S = 1e-6
_OVERSAMPLING = 64  # to steps of 1 us

_MIN_ONSET_SNR = 10.0  # a power ratio to the bin's 20th percentile
_MIN_ONSET_RISE = 6.0  # a power ratio to the preceding frames that do not overlap the onset's
_PRECEDING_FRAME_OFFSETS = (2, 3, 4)


class Correlations(NamedTuple):
    """The GCC-PHAT peaks between every two channels, as (channels, channels) matrices.

    Attributes:
        delays_s: How much later the column's channel is than the row's.
        peaks: From -1 to 1. A negative one shows opposite polarities, and one near 0 unrelated signals.
    """

    delays_s: np.ndarray
    peaks: np.ndarray

    def compute_advances_mm(self) -> np.ndarray:
        """Return how much nearer the talker each channel is than their mean. The median rejects false peaks."""
        advances_s = np.median(self.delays_s + np.median(self.delays_s, axis=1), axis=1)
        return (advances_s - advances_s.mean()) * SOUND_SPEED_M_S * 1e3


def compute_stft(audio: np.ndarray) -> np.ndarray:
    """Return the (frames, channels, len(FREQUENCIES_HZ)) spectra of (samples, channels) at 16 kHz."""
    frames = np.lib.stride_tricks.sliding_window_view(audio - audio.mean(axis=0), _FRAME_SAMPLES, axis=0)
    return np.fft.rfft(frames[::_HOP_SAMPLES] * np.hanning(_FRAME_SAMPLES))


def measure_tdoa_s(audio: np.ndarray) -> float:
    """Run GCC-PHAT on the first two channels of (samples, channels) at 16 kHz."""
    return _find_peak_delay_s(FREQUENCIES_HZ, _sum_onset_phasors(audio[:, :2])[1, 0])


def measure_correlations(audio: np.ndarray) -> Correlations:
    """Run GCC-PHAT between all channels of (samples, channels) at 16 kHz, for delays of up to 8 ms."""
    cross_spectra = _sum_onset_phasors(audio) * is_in_band(FREQUENCIES_HZ)
    lag_count = _FRAME_SAMPLES * _OVERSAMPLING
    correlations = np.fft.irfft(cross_spectra, lag_count)
    lags = np.abs(correlations).argmax(axis=-1)
    peaks = np.take_along_axis(correlations, lags[..., None], axis=-1)[..., 0]
    signed_lags = (lags + lag_count // 2) % lag_count - lag_count // 2
    return Correlations(-signed_lags / (_OVERSAMPLING * SAMPLE_RATE), peaks / (peaks[0, 0] or 1.0))


def is_in_band(frequencies_hz: np.ndarray) -> np.ndarray:
    return (frequencies_hz >= _BAND_HZ[0]) & (frequencies_hz <= _BAND_HZ[1])


def predict_tdoa_s(model: AnyModel, azimuth_deg: float) -> float:
    if isinstance(model, SpatialModel):
        left, right = model.responses[(model.directions @ to_unit_vector(azimuth_deg)).argmax()]
        return _find_peak_delay_s(TEMPLATE_HZ, np.exp(1j * np.angle(right * left.conj())))
    info = model.info
    if info.kind == "frames":  # its lags do not correspond to directions
        return info.max_tdoa_s * np.sin(np.radians(azimuth_deg))
    return float(np.interp(azimuth_deg, info.azimuths_deg, info.front_end.lags_samples)) / SAMPLE_RATE


def _sum_onset_phasors(audio: np.ndarray) -> np.ndarray:
    """Return the (channels, channels, bins) PHAT cross-spectra of the onsets.

    Onsets hold the direct path, whereas reverberation biases the TDOA toward zero.
    """
    spectra = compute_stft(audio)
    power = np.median(np.square(np.abs(spectra)), axis=1)  # which one faulty channel cannot dominate
    preceding_power = np.max([np.roll(power, offset, axis=0) for offset in _PRECEDING_FRAME_OFFSETS], axis=0)
    noise_power = np.percentile(power, 20, axis=0)
    is_onset = (power > _MIN_ONSET_RISE * preceding_power) & (power > _MIN_ONSET_SNR * noise_power)
    phasors = np.exp(1j * np.angle(spectra)) * is_onset[:, None]
    return np.einsum("fak,fbk->abk", phasors, phasors.conj())


def _find_peak_delay_s(frequencies_hz: np.ndarray, cross_spectrum: np.ndarray) -> float:
    is_used = is_in_band(frequencies_hz)
    delays_s, steering = make_delay_grid(frequencies_hz[is_used], _SEARCH_STEP_S)
    return float(delays_s[(cross_spectrum[is_used] @ steering).real.argmax()])
