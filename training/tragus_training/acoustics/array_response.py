"""Impulse responses of a microphone array, measured or simulated, on one grid of directions.

The grid uses interaural-polar coordinates: a lateral angle, left positive, and a polar angle around the axis through
the microphones (0 ahead, 90 above, 180 behind).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy import fft, special

from tragus.framing import SAMPLE_RATE
from tragus.geometry import SOUND_SPEED_M_S, make_delay_grid

TAP_COUNT = 128
LEAD_TAP_COUNT = 32  # from the start of a response to the arrival at the array's centre
FREQUENCIES_HZ = np.fft.rfftfreq(2 * TAP_COUNT, 1 / SAMPLE_RATE)  # the bins of every spectrum in this package
POLAR_COUNT = 16

_LATERALS_RAD, _POLARS_RAD = np.meshgrid(
    np.radians(np.arange(-90, 91)), np.arange(POLAR_COUNT) * 2 * np.pi / POLAR_COUNT, indexing="ij"
)
DIRECTION_GRID = np.stack(  # (181, POLAR_COUNT, 3) unit vectors: x ahead, y left, z up
    [np.cos(_LATERALS_RAD) * np.cos(_POLARS_RAD), np.sin(_LATERALS_RAD), np.cos(_LATERALS_RAD) * np.sin(_POLARS_RAD)],
    axis=-1,
)

_ITD_BAND = (FREQUENCIES_HZ > 200) & (FREQUENCIES_HZ < 3_000)
_CANDIDATE_ITDS_S, _STEERING = make_delay_grid(FREQUENCIES_HZ[_ITD_BAND], 2e-6)


@dataclass(frozen=True, eq=False)
class ArrayResponse:
    """The anechoic impulse responses of a head, a rigid sphere or bare microphones on `DIRECTION_GRID`."""

    name: str
    responses: np.ndarray  # (181, POLAR_COUNT, channels, TAP_COUNT); index 0 is a lateral angle of -90 degrees

    @classmethod
    def from_spectra(cls, name: str, spectra: np.ndarray) -> Self:
        """Convert (181, POLAR_COUNT, channels, bins) `spectra`, normalizing the frontal response to unit energy."""
        responses = convert_spectra_to_responses(spectra)
        return cls(name, responses / np.sqrt((responses[90, 0] ** 2).sum() / responses.shape[2]))

    def get_responses(self, directions: np.ndarray) -> np.ndarray:
        """Return the (..., channels, TAP_COUNT) responses nearest to the (..., 3) unit vectors `directions`."""
        return self.responses[find_grid_indices(directions)]

    def compute_diffuse_mixing(self, directions: np.ndarray) -> np.ndarray:
        """Return the (channels, channels, bins) matrix that gives white noises the covariance of all `directions`."""
        spectra = fft.rfft(self.get_responses(directions), 2 * TAP_COUNT)
        covariance = np.einsum("daf,dbf->fab", spectra, spectra.conj(), dtype=complex) / len(directions)
        covariance += (1e-6 * np.abs(covariance[:, :1, :1]) + 1e-12) * np.eye(covariance.shape[1])
        return np.linalg.cholesky(covariance).transpose(1, 2, 0).astype(np.complex64)

    @cached_property
    def delay_at_45_s(self) -> float:
        """The ITD at 45 degrees, averaged over both sides: a measure of the aperture."""
        right_itd_s, left_itd_s = estimate_itds_s(fft.rfft(self.responses[[45, 135], 0], 2 * TAP_COUNT))
        return float(left_itd_s - right_itd_s) / 2


def convert_spectra_to_responses(spectra: np.ndarray) -> np.ndarray:
    """Return (..., TAP_COUNT) responses of (..., bins) `spectra` whose time origin is the arrival at the centre."""
    # The roll-off below the Nyquist frequency shortens the ringing of fractional delays.
    roll_off = np.sin(np.pi / 2 * np.minimum((SAMPLE_RATE / 2 - FREQUENCIES_HZ) / 500, 1)) ** 2
    lead_filter = roll_off * np.exp(-2j * np.pi * FREQUENCIES_HZ * LEAD_TAP_COUNT / SAMPLE_RATE)
    responses = fft.irfft((spectra * lead_filter).astype(np.complex64))[..., :TAP_COUNT]
    responses *= np.minimum(np.minimum(np.arange(TAP_COUNT) / 6, np.arange(TAP_COUNT)[::-1] / 24), 1)
    return responses


def compute_angular_distance_deg(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the great-circle distance between two arrays of (..., 3) unit vectors."""
    return np.degrees(2 * np.arcsin(np.minimum(np.linalg.norm(first - second, axis=-1) / 2, 1)))


def compute_lateral_deg(directions: np.ndarray) -> np.ndarray:
    return np.degrees(np.arcsin(np.clip(directions[..., 1], -1, 1)))


def find_grid_indices(directions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the lateral and polar indices of the `DIRECTION_GRID` points nearest to (..., 3) unit vectors."""
    polar_steps = np.arctan2(directions[..., 2], directions[..., 0]) * POLAR_COUNT / (2 * np.pi)
    return np.rint(compute_lateral_deg(directions)).astype(int) + 90, np.rint(polar_steps).astype(int) % POLAR_COUNT


def sample_directions(count: int, rng: np.random.Generator) -> np.ndarray:
    """Draw (count, 3) unit vectors uniformly from the sphere."""
    vectors = rng.standard_normal((count, 3))
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def estimate_itds_s(spectra: np.ndarray) -> np.ndarray:
    """Estimate the delay of the right channel after the left in (..., 2, bins) `spectra`, by GCC-PHAT up to 3 kHz."""
    cross_spectra = (spectra[..., 1, :] * spectra[..., 0, :].conj())[..., _ITD_BAND]
    weighted_phasors = np.exp(1j * np.angle(cross_spectra)) / np.sqrt(FREQUENCIES_HZ[_ITD_BAND])
    return _CANDIDATE_ITDS_S[(weighted_phasors @ _STEERING).real.argmax(axis=-1)]


def build_woodworth_basis(angles_deg: np.ndarray) -> np.ndarray:
    """Return the (..., 3) regressors of the ITD: a constant, and the two terms of Woodworth's formula."""
    angles_rad = np.radians(angles_deg)
    return np.stack([np.ones_like(angles_rad), angles_rad, np.sin(angles_rad)], axis=-1)


def fit_itd_curve_s(array_responses: Sequence[ArrayResponse], azimuths_deg: np.ndarray) -> np.ndarray:
    """Fit Woodworth's formula to the mean ITD at integer frontal `azimuths_deg`, and evaluate it there."""
    responses = [array_response.responses[azimuths_deg.astype(int) + 90, 0] for array_response in array_responses]
    mean_itds_s = estimate_itds_s(fft.rfft(responses, 2 * TAP_COUNT)).mean(axis=0)
    basis = build_woodworth_basis(azimuths_deg)
    return basis @ np.linalg.lstsq(basis, mean_itds_s)[0]


def simulate_free_field_pair(spacing_m: float) -> ArrayResponse:
    advances_s = DIRECTION_GRID[..., 1, None, None] * np.array([[0.5], [-0.5]]) * spacing_m / SOUND_SPEED_M_S
    spectra = np.exp(2j * np.pi * FREQUENCIES_HZ * advances_s)
    return ArrayResponse.from_spectra(f"pair {spacing_m * 1e3:.1f} mm", spectra)


def simulate_rigid_sphere(
    diameter_m: float, ear_azimuth_deg: float = 90.0, ear_elevation_deg: float = 0.0
) -> ArrayResponse:
    """Simulate two mirror-symmetric microphones on a rigid sphere, by Rayleigh's series for a plane wave."""
    helmholtz_numbers = np.maximum(np.pi * FREQUENCIES_HZ * diameter_m / SOUND_SPEED_M_S, 1e-2)  # ka
    orders = np.arange(int(helmholtz_numbers[-1]) + 12)[:, None]
    bessel_derivatives = special.spherical_jn(orders, helmholtz_numbers, derivative=True)
    hankel_derivatives = bessel_derivatives - 1j * special.spherical_yn(orders, helmholtz_numbers, derivative=True)
    coefficients = (2 * orders + 1) * 1j ** (orders - 1) / (helmholtz_numbers**2 * hankel_derivatives)
    incidence_grid_rad = np.linspace(0, np.pi, 1_801)
    spectra_by_incidence = special.eval_legendre(orders.T, np.cos(incidence_grid_rad)[:, None]) @ coefficients

    azimuth, elevation = np.radians([ear_azimuth_deg, ear_elevation_deg])
    left = np.array([np.cos(azimuth) * np.cos(elevation), np.sin(azimuth) * np.cos(elevation), np.sin(elevation)])
    incidences_rad = np.arccos(np.clip(DIRECTION_GRID @ np.stack([left, left * (1, -1, 1)], axis=1), -1, 1))
    spectra = spectra_by_incidence[np.rint(incidences_rad / incidence_grid_rad[1]).astype(int)]
    return ArrayResponse.from_spectra(f"sphere {diameter_m * 1e3:.0f} mm", spectra)
