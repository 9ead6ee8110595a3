"""The covariance of a talker in each direction, on an ideal pair or rigid sphere of the device's aperture."""

import numpy as np

from tragus.framing import BIN_COUNT, BIN_HZ, SAMPLE_RATE
from tragus.geometry import SOUND_SPEED_M_S
from tragus.models.aperture import APERTURE_RANGES_MM, compute_lags
from tragus.models.spatial import SpatialInfo
from tragus.models.tflite import ModelInfo
from tragus.own_voice.double_talk import SRP_AZIMUTHS_DEG
from tragus.own_voice.null import make_source_covariance

_ANGLES = np.radians(SRP_AZIMUTHS_DEG)[:, None]

# Around a sphere of radius a, the TDOA is 3 a sin(angle) / c at low frequencies, and about Woodworth's
# a (angle + sin(angle)) / c at high ones (Kuhn, 1977). These three fit the transition to Rayleigh's series.
_CORNER_KA = 1.8
_CORNER_ORDER = 4
_HIGH_FREQUENCY_FACTOR = 1.07


def make_templates(device: ModelInfo | SpatialInfo, delay_us: float) -> np.ndarray:
    """Return normalized (components, directions, bins) covariances, with the right channel `delay_us` late."""
    broadband_lags = _compute_broadband_lags(device)
    lags_samples = np.tile(broadband_lags[:, None], BIN_COUNT) + delay_us / 1e6 * SAMPLE_RATE
    level_differences_db = np.zeros_like(lags_samples)
    if device.geometry.kind != "pair":
        diameter_mm = _fit_sphere_diameter_mm(broadband_lags)
        sphere_broadband_lags = np.array(compute_lags("sphere", diameter_mm, SRP_AZIMUTHS_DEG))
        lags_samples += _compute_sphere_lags(diameter_mm) - sphere_broadband_lags[:, None]
        right_db = _compute_shadow_db(diameter_mm, np.pi / 2 + _ANGLES)
        left_db = _compute_shadow_db(diameter_mm, np.pi / 2 - _ANGLES)
        level_differences_db = right_db - left_db
    return make_source_covariance(level_differences_db, -360 * BIN_HZ * lags_samples / SAMPLE_RATE)


def _compute_broadband_lags(device: ModelInfo | SpatialInfo) -> np.ndarray:
    """Return how many samples the right microphone trails the left, for each of SRP_AZIMUTHS_DEG."""
    if isinstance(device, ModelInfo) and device.kind == "compact":
        return np.interp(SRP_AZIMUTHS_DEG, device.azimuths_deg, device.front_end.lags_samples)
    angles = _ANGLES[:, 0]
    path_differences = np.sin(angles) if device.geometry.kind == "pair" else angles + np.sin(angles)
    return path_differences / path_differences[-1] * device.max_tdoa_s * SAMPLE_RATE


def _fit_sphere_diameter_mm(lags_samples: np.ndarray) -> float:
    """Return the diameter of the sphere whose lags have the same span from -45 to 45 degrees."""
    diagonals_deg = np.array([-45.0, 45.0])
    diameters_mm = np.linspace(*APERTURE_RANGES_MM["sphere"], 14)
    spans = [np.ptp(compute_lags("sphere", diameter_mm, diagonals_deg)) for diameter_mm in diameters_mm]
    device_span = np.ptp(np.interp(diagonals_deg, SRP_AZIMUTHS_DEG, lags_samples))
    return float(np.interp(device_span, spans, diameters_mm))


def _compute_sphere_lags(diameter_mm: float) -> np.ndarray:
    """Return (directions, BIN_COUNT) lags in samples."""
    low_weight = 1 / (1 + (_compute_ka(diameter_mm) / _CORNER_KA) ** _CORNER_ORDER)
    low_path = 3 * np.sin(_ANGLES)
    high_path = _HIGH_FREQUENCY_FACTOR * (_ANGLES + np.sin(_ANGLES))
    path_radii = low_weight * low_path + (1 - low_weight) * high_path
    return path_radii * diameter_mm / 2e3 / SOUND_SPEED_M_S * SAMPLE_RATE


def _compute_shadow_db(diameter_mm: float, incidence: np.ndarray) -> np.ndarray:
    """Return the (directions, BIN_COUNT) level at each `incidence` angle in radians (Brown and Duda, 1998).

    Their filter's pole is left out, since it is the same for both microphones.
    """
    high_frequency_gain = 1.05 + 0.95 * np.cos(incidence * 180 / 150)
    return 10 * np.log10(1 + (high_frequency_gain * _compute_ka(diameter_mm) / 2) ** 2)


def _compute_ka(diameter_mm: float) -> np.ndarray:
    """Return each bin's wavenumber times the sphere's radius."""
    return np.pi * diameter_mm / 1e3 * BIN_HZ / SOUND_SPEED_M_S
