"""An array response estimated from labelled recordings: a physical model, corrected to match their direct paths."""

from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft, interpolate, signal

from tragus.errors import InputError
from tragus.framing import SAMPLE_RATE
from tragus.geometry import SOUND_SPEED_M_S
from tragus_training.acoustics.array_response import (
    FREQUENCIES_HZ,
    LEAD_TAP_COUNT,
    TAP_COUNT,
    ArrayResponse,
    estimate_itds_s,
    simulate_free_field_pair,
    simulate_rigid_sphere,
)
from tragus_training.data.recordings import LabeledRecording

_MIN_ANGLE_COUNT = 5
_MIN_COVERAGE_DEG = 50  # on each side
_MIN_ITD_RANGE_S = 6e-5
_REVERSED_CORRELATION = -0.8
_MAX_ITD_RESIDUAL = 0.35  # a fraction of the largest ITD

_SHADOW_BAND = (FREQUENCIES_HZ > 2_000) & (FREQUENCIES_HZ < 6_000)
_MIN_SHADOW_ILD_DB = 3.0  # a larger ILD at endfire implies a scatterer between the microphones
# (bins, bins): a Gaussian kernel over frequency, which averages out the room's comb filtering.
_SMOOTHING_KERNEL = np.exp(
    -0.5 * ((FREQUENCIES_HZ[:, None] - FREQUENCIES_HZ) / (60 + 0.1 * FREQUENCIES_HZ[:, None])) ** 2
)

_ONSET_TO_RECENT_POWER_RATIO = 8
_ONSET_TO_NOISE_POWER_RATIO = 20


def estimate_array_response(recordings: Sequence[LabeledRecording]) -> tuple[ArrayResponse, bool]:
    """Return the array response of static `recordings`, and whether it has a head shadow."""
    angles_deg = np.array(sorted({recording.lateral_deg for recording in recordings}))
    _check_coverage(angles_deg)
    groups = [[recording for recording in recordings if recording.lateral_deg == angle] for angle in angles_deg]
    rtfs, itds_s = map(np.array, zip(*map(_estimate_direct_rtf, groups), strict=True))  # (angles, bins), (angles,)
    _check_itds_match_labels(groups, angles_deg, itds_s)

    angles_rad = np.radians(angles_deg)
    ilds_db = -20 * np.log10(np.abs(rtfs[:, _SHADOW_BAND])).mean(axis=1)
    has_shadow = bool(np.polyfit(np.sin(angles_rad), ilds_db, 1)[0] > _MIN_SHADOW_ILD_DB)
    # The path difference per metre of aperture, by Woodworth's formula or in the free field.
    path_differences = (angles_rad + np.sin(angles_rad)) / 2 if has_shadow else np.sin(angles_rad)
    aperture_m = np.polyfit(path_differences, itds_s * SOUND_SPEED_M_S, 1)[0]
    model = simulate_rigid_sphere(aperture_m) if has_shadow else simulate_free_field_pair(aperture_m)

    spectra = fft.rfft(model.responses, 2 * TAP_COUNT)
    correction = _compute_correction(angles_deg, rtfs, itds_s, spectra[np.rint(angles_deg).astype(int) + 90, 0])
    advance = np.exp(2j * np.pi * FREQUENCIES_HZ * LEAD_TAP_COUNT / SAMPLE_RATE)
    return ArrayResponse.from_spectra("recordings", spectra * correction * advance), has_shadow


def _compute_correction(
    angles_deg: np.ndarray, rtfs: np.ndarray, itds_s: np.ndarray, model_spectra: np.ndarray
) -> np.ndarray:
    """Return the (181, 1, 2, bins) factors that give the model the measured `rtfs`, split between the channels.

    The ITD residual is removed before smoothing, so that the smoothed and interpolated phases do not wrap.
    """
    itd_residuals_s = (itds_s - estimate_itds_s(model_spectra))[:, None]
    mismatch = rtfs * model_spectra[:, 0] / model_spectra[:, 1] * np.exp(2j * np.pi * FREQUENCIES_HZ * itd_residuals_s)
    smoothing = (_SMOOTHING_KERNEL / _SMOOTHING_KERNEL.sum(axis=1, keepdims=True)).T
    log_gains = np.log(np.abs(mismatch)) @ smoothing
    phases = np.angle(np.exp(1j * np.angle(mismatch)) @ smoothing) - 2 * np.pi * FREQUENCIES_HZ * itd_residuals_s

    grid_deg = np.arange(-90, 91).clip(angles_deg[0], angles_deg[-1])
    log_gains = interpolate.pchip_interpolate(angles_deg, log_gains, grid_deg)
    phases = interpolate.pchip_interpolate(angles_deg, phases, grid_deg)
    return np.exp((log_gains + 1j * phases)[:, None, None] * np.array([[-0.5], [0.5]]))


def _estimate_direct_rtf(recordings: Sequence[LabeledRecording]) -> tuple[np.ndarray, float]:
    """Return the direct path's relative transfer function (right over left) and its ITD in seconds, at one angle."""
    covariance = np.sum([_compute_onset_covariance(recording.read_audio()) for recording in recordings], axis=0)
    cross_spectrum = covariance[2]
    itd_s = float(estimate_itds_s(np.stack([np.ones_like(cross_spectrum), cross_spectrum])))
    delay = np.exp(-2j * np.pi * FREQUENCIES_HZ * itd_s)
    narrow_kernel = _SMOOTHING_KERNEL**4  # fills in the bins that have few onsets
    left_power, right_power = covariance[:2].real @ narrow_kernel.T + 1e-6
    residual_phase = np.angle(narrow_kernel @ (cross_spectrum / delay))
    return np.sqrt(right_power / left_power) * np.exp(1j * residual_phase) * delay, itd_s


def _compute_onset_covariance(audio: np.ndarray) -> np.ndarray:
    """Return (3, bins): left power, right power and cross spectrum, summed over the time-frequency bins of onsets."""
    frames = sliding_window_view(audio.T, 2 * TAP_COUNT, axis=1)[:, :: TAP_COUNT // 2]
    window = signal.get_window("hann", 2 * TAP_COUNT).astype(np.float32)
    spectra = fft.rfft(frames * window).transpose(0, 2, 1)  # (2, bins, frames)
    power = np.square(np.abs(spectra)).sum(axis=0)
    recent_power = signal.lfilter([0, 0, 0.15], [1, -0.85], power)  # an exponential average, delayed by two frames
    noise_floor = np.percentile(power, 10, axis=1, keepdims=True)
    is_onset = power > _ONSET_TO_RECENT_POWER_RATIO * recent_power + _ONSET_TO_NOISE_POWER_RATIO * noise_floor
    left, right = spectra * (is_onset / np.sqrt(power + 1e-30))  # every onset has equal weight
    return np.sum([left * left.conj(), right * right.conj(), right * left.conj()], axis=2)


def _check_coverage(angles_deg: np.ndarray) -> None:
    if len(angles_deg) < _MIN_ANGLE_COUNT or angles_deg[0] > -_MIN_COVERAGE_DEG or angles_deg[-1] < _MIN_COVERAGE_DEG:
        raise InputError(
            f"the recordings are at {', '.join(f'{angle:g}' for angle in angles_deg)} degrees; a fit needs five or "
            f"more angles, out to at least {_MIN_COVERAGE_DEG} degrees on each side (`tragus record` makes seven)"
        )


def _check_itds_match_labels(
    groups: Sequence[Sequence[LabeledRecording]], angles_deg: np.ndarray, itds_s: np.ndarray
) -> None:
    """Reject labels unless the ITD is roughly proportional to their sine. `groups` has one entry per angle."""
    sines = np.sin(np.radians(angles_deg))
    if np.ptp(itds_s) < _MIN_ITD_RANGE_S:
        raise InputError(
            f"the inter-channel delay varies by only {np.ptp(itds_s) * 1e6:.0f} us over the labelled angles "
            f"(minimum {_MIN_ITD_RANGE_S * 1e6:.0f} us); check that the channels are two separate microphones"
        )
    if np.corrcoef(sines, itds_s)[0, 1] < _REVERSED_CORRELATION:
        raise InputError(
            "the inter-channel delays have the opposite sign to the labels: either the labels are right positive "
            "(make them left positive), or the channels are swapped (give --channels 1,0)"
        )
    residuals = np.abs(itds_s / np.abs(itds_s).max() - sines / np.abs(sines).max())
    if residuals.max() > _MAX_ITD_RESIDUAL:
        index = int(residuals.argmax())
        names = ", ".join(recording.path.name for recording in groups[index])
        raise InputError(
            f"the inter-channel delay of {names} ({itds_s[index] * 1e6:+.0f} us) does not match a lateral angle of "
            f"{angles_deg[index]:+g} degrees; check the label, or record it again"
        )
