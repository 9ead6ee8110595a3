"""Measured HRIRs: selection and validation of a SOFA file's measurements, and interpolation onto the grid."""

import logging
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from tragus._support.files import format_path
from tragus.audio.channels import Channels
from tragus.errors import InputError, require
from tragus_training.acoustics.array_response import (
    DIRECTION_GRID,
    FREQUENCIES_HZ,
    ArrayResponse,
    build_woodworth_basis,
    compute_lateral_deg,
    estimate_itds_s,
)
from tragus_training.acoustics.sofa import read_measurements

log = logging.getLogger(__name__)

_PRE_ONSET_S = 1.5e-3
_POST_ONSET_S = 6e-3
_ONSET_THRESHOLD = 0.1  # a fraction of the peak energy
_MAX_GAP_DEG = 35
_LATERAL_WEIGHT = 8  # of the lateral error against the polar error, in the nearest-neighbour search
_MIN_FRONTAL_COUNT = 7
_MIN_ITD_CORRELATION = 0.7

_SINGLE_DISTANCE_RATIO = 1.25  # a set whose distances span a smaller ratio is used whole
_SHELL_RATIO = 1.08  # the tolerance around the distance that is selected from any other set
_FAR_FIELD_M = 1.0  # beyond it, HRIRs are nearly independent of distance
_TYPICAL_TALKER_DISTANCE_M = 1.5
_MAX_UNDECIMATED_COUNT = 4_000
_DECIMATION_STEP = 0.06  # about 3.4 degrees, which leaves at most about 5,000 directions

_LOW_BAND = (FREQUENCIES_HZ > 100) & (FREQUENCIES_HZ < 800)
_POLARITY_BAND = (FREQUENCIES_HZ > 100) & (FREQUENCIES_HZ < 3_000)
_MAX_OUT_OF_PHASE_FRACTION = 0.1  # of the directions
_OUT_OF_PHASE_MARGIN_HZ = 125
_CHANNEL_SIGNS = np.array([[1], [-1]])


@dataclass(frozen=True)
class SofaHrirs:
    """Left and right impulse responses at arbitrary directions."""

    name: str
    responses: np.ndarray  # (directions, 2, taps)
    delays_s: np.ndarray  # (directions, 2), to add to the responses
    directions: np.ndarray  # (directions, 3) unit vectors
    sample_rate: float
    min_reliable_hz: float = 0.0  # below it, the interaural transfer function is extrapolated

    def compute_spectra(self, scale: float = 1.0) -> np.ndarray:
        """Return the (directions, 2, bins) spectra of the direct path, for a head scaled by `scale`."""
        energy = np.square(self.responses).sum(axis=1)
        onsets = (energy > _ONSET_THRESHOLD * energy.max(axis=1, keepdims=True)).argmax(axis=1)
        taps = np.arange(-round(_PRE_ONSET_S * self.sample_rate), round(_POST_ONSET_S * self.sample_rate))
        padded = np.pad(self.responses, [(0, 0), (0, 0), (len(taps), len(taps))])
        direct_paths = np.take_along_axis(padded, (onsets[:, None] + len(taps) + taps)[:, None], axis=2)

        scaled_hz = FREQUENCIES_HZ * scale
        dft = np.exp(-2j * np.pi * np.outer(taps / self.sample_rate, scaled_hz)) * (scaled_hz < self.sample_rate / 2)
        delays_s = self.delays_s - self.delays_s.min(axis=1, keepdims=True)
        spectra = direct_paths @ dft * np.exp(-2j * np.pi * scaled_hz * delays_s[..., None])
        if self.min_reliable_hz:
            _extrapolate_low_bins(spectra, int(np.searchsorted(scaled_hz, self.min_reliable_hz)))
        return spectra

    def to_array_response(self, scale: float = 1.0, *, centered: bool = False) -> ArrayResponse:
        """Fill the grid with the nearest measurements, correcting each ITD to the grid point's lateral angle.

        `centered` removes the ITD at 0 degrees, which a misaligned subject leaves in a set.
        """
        spectra = self.compute_spectra(scale)
        laterals_deg = compute_lateral_deg(self.directions)
        basis = build_woodworth_basis(laterals_deg)
        is_frontal = self._select_frontal_directions()
        itd_coefficients = np.linalg.lstsq(basis[is_frontal], estimate_itds_s(spectra[is_frontal]))[0]

        nearest = np.array([self._find_nearest_indices(ring, laterals_deg) for ring in DIRECTION_GRID])
        grid_basis = build_woodworth_basis(compute_lateral_deg(DIRECTION_GRID))
        itd_corrections_s = (grid_basis - basis[nearest]) @ itd_coefficients
        if centered:
            itd_corrections_s -= itd_coefficients[0]
        half_shifts = np.exp(1j * np.pi * FREQUENCIES_HZ * itd_corrections_s[..., None, None] * _CHANNEL_SIGNS)
        return ArrayResponse.from_spectra(self.name, spectra[nearest] * half_shifts)

    def _select_frontal_directions(self) -> np.ndarray:
        """Return a mask of the directions near the frontal horizon, widened to hold `_MIN_FRONTAL_COUNT`."""
        x, _, z = self.directions.T
        deviations = np.abs(z) + np.where(x < -0.01, 1, 0)
        return deviations <= max(0.2, np.sort(deviations)[:_MIN_FRONTAL_COUNT][-1])

    def _find_nearest_indices(self, targets: np.ndarray, laterals_deg: np.ndarray) -> np.ndarray:
        """Return the index of the measurement nearest to each of the (count, 3) unit vectors `targets`."""
        lateral_errors_rad = np.radians(compute_lateral_deg(targets)[:, None] - laterals_deg)
        return (_LATERAL_WEIGHT * lateral_errors_rad**2 - targets @ self.directions.T).argmin(axis=1)


def read_sofa(path: Path, receivers: Channels | None = None, option: str = "--channels") -> SofaHrirs:
    """Read and validate a SOFA file. `receivers` is (left, right), and error messages call it `option`."""
    measurements = read_measurements(path, receivers, option)
    name = format_path(path.stem)
    indices = _select_single_distance(name, measurements.directions, measurements.distances_m)
    indices = indices[_decimate_directions(measurements.directions[indices])]
    responses = measurements.responses[indices].astype(float)
    directions = measurements.directions[indices]
    is_valid = np.isfinite(responses).all() and responses.any(axis=2).all()
    require(bool(is_valid), f"{path} has responses that are all zero or not finite")

    if not _has_full_coverage(directions):
        start_deg, end_deg = _find_largest_gap_deg(directions)
        raise InputError(
            f"{path} has no response between {start_deg:.0f} and {end_deg:.0f} degrees; "
            f"it needs one at least every {_MAX_GAP_DEG} degrees of lateral angle from -90 to 90"
        )
    hrirs = SofaHrirs(name, responses, measurements.delays_s[indices], directions, measurements.sample_rate)
    spectra = hrirs.compute_spectra()
    itds_s = estimate_itds_s(spectra)
    _check_polarity(name, spectra, itds_s)
    min_reliable_hz = _find_min_reliable_hz(name, spectra, itds_s)
    return replace(hrirs, min_reliable_hz=min_reliable_hz, directions=_align_azimuth_sign(name, directions, itds_s))


def _select_single_distance(name: str, directions: np.ndarray, distances_m: np.ndarray) -> np.ndarray:
    """Return the indices of one measurement distance. Near-field ILDs are larger, so distances must not be mixed."""
    is_known = distances_m > 0
    if not is_known.any() or distances_m.max() <= _SINGLE_DISTANCE_RATIO * distances_m[is_known].min():
        return np.arange(len(directions))

    def select_shell(radius_m: float) -> np.ndarray:
        return ~is_known | ((distances_m >= radius_m / _SHELL_RATIO) & (distances_m <= radius_m * _SHELL_RATIO))

    def rank_shell(radius_m: float) -> tuple[bool, float, int, float]:
        mask = select_shell(radius_m)
        log_offset = abs(np.log(radius_m / _TYPICAL_TALKER_DISTANCE_M))
        return _has_full_coverage(directions[mask]), min(radius_m, _FAR_FIELD_M), mask.sum(), -log_offset

    radii_m = np.exp(np.unique(np.log(distances_m[is_known]).round(2)))
    is_selected = select_shell(max(radii_m, key=rank_shell))
    if not _has_full_coverage(directions[is_selected]):  # such as loudspeakers around a room, at unequal distances
        is_selected = is_selected | (distances_m >= _FAR_FIELD_M)
    selected_range = _format_distance_range(distances_m[is_selected & is_known])
    full_range = _format_distance_range(distances_m[is_known])
    log.warning("%s has sources at %s; using those at %s", name, full_range, selected_range)
    return np.flatnonzero(is_selected)


def _format_distance_range(distances_m: np.ndarray) -> str:
    nearest = f"{distances_m.min():.3g}"
    farthest = f"{distances_m.max():.3g}"
    return f"{nearest} m" if nearest == farthest else f"{nearest} to {farthest} m"


def _decimate_directions(directions: np.ndarray) -> np.ndarray:
    """Return the indices to keep: of a set that is denser than any model resolves, one per `_DECIMATION_STEP`."""
    if len(directions) <= _MAX_UNDECIMATED_COUNT:
        return np.arange(len(directions))
    _, indices = np.unique(np.rint(directions / _DECIMATION_STEP).astype(int), axis=0, return_index=True)
    return np.sort(indices)


def _has_full_coverage(directions: np.ndarray) -> bool:
    start_deg, end_deg = _find_largest_gap_deg(directions)
    return end_deg - start_deg <= _MAX_GAP_DEG


def _find_largest_gap_deg(directions: np.ndarray) -> tuple[float, float]:
    """Return the bounds of the largest interval of lateral angles that has no measurement."""
    edges_deg = np.concatenate([[-90], np.sort(compute_lateral_deg(directions)), [90]])
    index = np.diff(edges_deg).argmax()
    return edges_deg[index], edges_deg[index + 1]


def _check_polarity(name: str, spectra: np.ndarray, itds_s: np.ndarray) -> None:
    inverted = spectra * _CHANNEL_SIGNS
    if _score_delay_fit(inverted, estimate_itds_s(inverted)) > _score_delay_fit(spectra, itds_s):
        raise InputError(f"the two receivers of {name} have opposite polarity; negate the responses of one")


def _find_min_reliable_hz(name: str, spectra: np.ndarray, itds_s: np.ndarray) -> float:
    """Return the frequency below which the interaural phase is implausible, or 0.

    At low frequencies the channels are nearly in phase once the ITD is removed. A larger phase difference is a
    measurement error, usually from the loudspeaker's low-frequency roll-off.
    """
    is_out_of_phase = _compute_aligned_cross_spectra(spectra, itds_s).real < 0
    faulty_hz = FREQUENCIES_HZ[_LOW_BAND & (is_out_of_phase.mean(axis=0) > _MAX_OUT_OF_PHASE_FRACTION)]
    if not len(faulty_hz):
        return 0.0
    min_reliable_hz = float(faulty_hz.max()) + _OUT_OF_PHASE_MARGIN_HZ
    log.warning("the receivers of %s are out of phase below %.0f Hz; extrapolating from above", name, min_reliable_hz)
    return min_reliable_hz


def _score_delay_fit(spectra: np.ndarray, itds_s: np.ndarray) -> float:
    """Return the mean cosine of the interaural phase that `itds_s` leaves up to 3 kHz: 1 for a pure delay."""
    return float(np.cos(np.angle(_compute_aligned_cross_spectra(spectra, itds_s)[:, _POLARITY_BAND])).mean())


def _compute_aligned_cross_spectra(spectra: np.ndarray, itds_s: np.ndarray) -> np.ndarray:
    """Return the (directions, bins) cross spectra, with the right channel advanced by `itds_s`."""
    return spectra[:, 1] * spectra[:, 0].conj() * np.exp(2j * np.pi * FREQUENCIES_HZ * itds_s[:, None])


def _extrapolate_low_bins(spectra: np.ndarray, edge_bin: int) -> None:
    """Replace the interaural transfer function below `edge_bin` by the ITD and a residual that vanishes at 0 Hz."""
    itds_s = estimate_itds_s(spectra)
    low_hz = FREQUENCIES_HZ[:edge_bin]
    left_powers = np.square(np.abs(spectra[:, 0, edge_bin]))
    residuals = _compute_aligned_cross_spectra(spectra, itds_s)[:, edge_bin] / left_powers
    ratios = residuals[:, None] ** (low_hz / FREQUENCIES_HZ[edge_bin]) * np.exp(-2j * np.pi * low_hz * itds_s[:, None])
    spectra[:, 1, :edge_bin] = spectra[:, 0, :edge_bin] * ratios


def _align_azimuth_sign(name: str, directions: np.ndarray, itds_s: np.ndarray) -> np.ndarray:
    """Return `directions`, mirrored if necessary so that a source on the left has a positive ITD."""
    with np.errstate(invalid="ignore"):  # constant ITDs give NaN, which is rejected below
        correlation = np.corrcoef(directions[:, 1], itds_s)[0, 1]
    if not abs(correlation) > _MIN_ITD_CORRELATION:
        raise InputError(
            f"the ITDs of {name} do not correlate with its azimuths; are the receivers a left and a right microphone?"
        )
    if correlation > 0:
        return directions
    log.warning(
        "%s counts azimuth clockwise, or its receivers were given right first; using the first as the left microphone",
        name,
    )
    return directions * (1, -1, 1)
