"""Estimates a source's relative transfer function (RTF), and checks that a recording has one stationary source."""

import numpy as np

from tragus.dsp.covariance import IMAGINARY, LEFT, REAL, RIGHT
from tragus.errors import require
from tragus.framing import BIN_HZ, FRAME_SIZE, SAMPLE_RATE
from tragus.own_voice.null import make_null_weights
from tragus.own_voice.profile import MAX_LEVEL_DIFFERENCE_DB, MAX_NULL_DEPTH_DB

IS_SPEECH_BIN = (BIN_HZ > 200) & (BIN_HZ < 6_000)
POWER_EPSILON = 1e-20

_RTF_WINDOW = np.hanning(13)[1:-1]  # over bins; removes a room's reflections, and keeps those of the device's shell
_SEGMENT_WINDOW = np.full(5, 1 / 5)
_SEGMENT_FRAME_COUNT = 16  # a quarter of a second

# A null's depth is its attenuation of the recording beyond its attenuation of diffuse sound.
_MIN_DEPTH_DB = 4.0
_MIN_SEGMENT_DEPTH_DB = 2.0
_MAX_SHALLOW_FRACTION = 0.2
_MAX_EXCESS_RESIDUAL_DB = 2.5  # one stationary source gives under 1 dB, and two talkers from 3 to 20
_SUFFICIENT_DEPTH_DB = 12.0  # a null this deep is accepted even if the source moves

_ERROR_PREFIX = "the enrollment is not one stationary source"
_ADVICE = "record the device's own voice alone, in a quiet room, with its loudspeaker or mouth at its final position"


def estimate_rtf(covariance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the level differences in dB and the phases in degrees of each bin's principal eigenvector."""
    # A delay rotates the phase from bin to bin, so it is removed before smoothing and restored afterwards.
    correlation = np.fft.irfft(covariance[REAL] + 1j * covariance[IMAGINARY], FRAME_SIZE)
    lag_samples = (correlation.argmax() + FRAME_SIZE // 2) % FRAME_SIZE - FRAME_SIZE // 2
    aligned = _delay_right_channel(covariance.astype(float), -lag_samples / SAMPLE_RATE)
    smoothed = _delay_right_channel(_smooth_bins(aligned, _RTF_WINDOW), lag_samples / SAMPLE_RATE)

    gap = _compute_eigenvalue_gap(smoothed)
    power_difference = smoothed[RIGHT] - smoothed[LEFT]
    level_differences_db = to_decibels(gap + power_difference) - to_decibels(gap - power_difference)
    phases_deg = np.degrees(np.arctan2(smoothed[IMAGINARY], smoothed[REAL]))
    return level_differences_db.clip(-MAX_LEVEL_DIFFERENCE_DB, MAX_LEVEL_DIFFERENCE_DB), phases_deg


def check_single_source(covariances: np.ndarray, source: np.ndarray, diffuse_gain: np.ndarray) -> float:
    """Return the depth in dB of the null on `source`, or raise if other sources are in the frames' `covariances`."""
    starts = np.arange(0, covariances.shape[1], _SEGMENT_FRAME_COUNT)
    segments = np.add.reduceat(covariances, starts, axis=1).astype(float) * IS_SPEECH_BIN
    residuals = np.einsum("psk,pk->s", segments, make_null_weights(source))
    diffuse_residuals = (segments[LEFT] + segments[RIGHT]) @ diffuse_gain
    depth_db = float(to_decibels(diffuse_residuals.sum()) - to_decibels(residuals.sum()))

    # The residual of a segment's own optimal null is its smaller eigenvalue.
    smoothed = _smooth_bins(segments, _SEGMENT_WINDOW)
    min_residual = (smoothed[LEFT] + smoothed[RIGHT] - _compute_eigenvalue_gap(smoothed)).sum() / 2
    excess_db = float(to_decibels(residuals.sum()) - to_decibels(min_residual))
    require(
        excess_db <= _MAX_EXCESS_RESIDUAL_DB or depth_db >= _SUFFICIENT_DEPTH_DB,
        f"{_ERROR_PREFIX}: it moves, or more than one talks, since the null's residual is {excess_db:.1f} dB above "
        f"the per-segment minimum (maximum {_MAX_EXCESS_RESIDUAL_DB:g} dB); {_ADVICE}",
    )
    require(
        depth_db >= _MIN_DEPTH_DB,
        f"{_ERROR_PREFIX} near the microphones: the null's depth is {max(depth_db, 0):.1f} dB "
        f"(minimum {_MIN_DEPTH_DB:g} dB); {_ADVICE}",
    )

    is_active = diffuse_residuals > diffuse_residuals.mean() / 4
    segment_depths_db = to_decibels(diffuse_residuals) - to_decibels(residuals)
    shallow_fraction = float(np.mean(segment_depths_db[is_active] < _MIN_SEGMENT_DEPTH_DB))
    require(
        shallow_fraction <= _MAX_SHALLOW_FRACTION,
        f"{_ERROR_PREFIX}: {shallow_fraction:.0%} of it comes from other directions "
        f"(maximum {_MAX_SHALLOW_FRACTION:.0%}); {_ADVICE}",
    )
    return min(depth_db, MAX_NULL_DEPTH_DB)


def to_decibels(power: np.ndarray) -> np.ndarray:
    return 10 * np.log10(np.maximum(power, POWER_EPSILON))


def _delay_right_channel(covariance: np.ndarray, delay_s: float) -> np.ndarray:
    cross = (covariance[REAL] + 1j * covariance[IMAGINARY]) * np.exp(-2j * np.pi * BIN_HZ * delay_s)
    return np.array([covariance[LEFT], covariance[RIGHT], cross.real, cross.imag])


def _smooth_bins(covariance: np.ndarray, window: np.ndarray) -> np.ndarray:
    return np.apply_along_axis(np.convolve, -1, covariance, window, "same")


def _compute_eigenvalue_gap(covariance: np.ndarray) -> np.ndarray:
    left, right, real, imaginary = covariance
    return np.sqrt((left - right) ** 2 + 4 * (real**2 + imaginary**2))
