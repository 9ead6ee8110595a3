"""HRIRs at their measured directions, from which a 3-D model's templates are selected."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy import fft

from tragus.errors import require
from tragus.models.spatial import MAX_DIRECTION_COUNT, MIN_DIRECTION_COUNT, TEMPLATE_FRAME_SIZE, TEMPLATE_HZ
from tragus_training.acoustics.array_response import convert_spectra_to_responses
from tragus_training.acoustics.hrirs import SofaHrirs

_DUPLICATE_COSINE = np.cos(np.radians(0.4))
_MIN_ELEVATION_SPAN_DEG = 40
_MIN_FRONT_BACK_X = 0.7  # of a unit vector: within about 45 degrees of the front-back axis
_MIN_MIRROR_X = 0.3  # closer to the frontal plane, a direction is almost its own mirror image
_IS_PINNA_BAND = (TEMPLATE_HZ > 1_000) & (TEMPLATE_HZ < 7_000)
_MIN_FRONT_BACK_CONTRAST_DB = 0.7


@dataclass(frozen=True)
class MeasuredHrirs:
    directions: np.ndarray  # (directions, 3) unit vectors
    responses: np.ndarray  # (directions, 2, taps), time-aligned and scaled like the gridded responses

    @classmethod
    def from_measurement(cls, measured: SofaHrirs) -> Self:
        """Scale the responses to unit power gain for a frontal source."""
        responses = convert_spectra_to_responses(measured.compute_spectra())
        frontal = responses[measured.directions[:, 0].argmax()]
        return cls(measured.directions.astype(np.float32), responses / np.sqrt(np.square(frontal).sum() / 2))

    def select_directions(self, indices: np.ndarray | slice) -> "MeasuredHrirs":
        return MeasuredHrirs(self.directions[indices], self.responses[indices])

    @cached_property
    def spectra(self) -> np.ndarray:
        """The (directions, 2, bins) HRTFs at the estimators' frequencies."""
        return fft.rfft(self.responses, TEMPLATE_FRAME_SIZE)[..., 1:-1]


def subsample_directions(hrirs: MeasuredHrirs) -> MeasuredHrirs:
    """Drop duplicate directions, and thin a set that exceeds a model's limit by farthest-point sampling."""
    indices = [0]
    nearest_cosines = hrirs.directions @ hrirs.directions[0]
    while len(indices) < MAX_DIRECTION_COUNT and nearest_cosines.min() < _DUPLICATE_COSINE:
        indices.append(int(nearest_cosines.argmin()))
        nearest_cosines = np.maximum(nearest_cosines, hrirs.directions @ hrirs.directions[indices[-1]])
    return hrirs.select_directions(np.sort(indices))


def check_coverage(hrirs: MeasuredHrirs, name: str) -> None:
    """Raise InputError if `hrirs` has too few directions, or no front-back cue."""
    x, _, z = hrirs.directions.T
    span_deg = np.ptp(np.degrees(np.arcsin(z.clip(-1, 1))))
    has_both_sides = x.min() < -_MIN_FRONT_BACK_X and x.max() > _MIN_FRONT_BACK_X
    require(
        len(z) >= MIN_DIRECTION_COUNT and span_deg >= _MIN_ELEVATION_SPAN_DEG and has_both_sides,
        f"{name} has too few directions: {len(z)}, {'in front and behind' if has_both_sides else 'on one side'}, over "
        f"{span_deg:.0f} degrees of elevation; 3-D needs {MIN_DIRECTION_COUNT} or more, in front and behind, over "
        f"{_MIN_ELEVATION_SPAN_DEG} degrees; fit it without --3d",
    )
    contrast_db = _compute_front_back_contrast_db(hrirs)
    require(
        contrast_db > _MIN_FRONT_BACK_CONTRAST_DB,
        f"{name} has a front-back ILD contrast of {contrast_db:.1f} dB, like a bare pair or a rigid sphere; 3-D needs "
        f"over {_MIN_FRONT_BACK_CONTRAST_DB} dB, from pinnae or another asymmetry; fit it without --3d",
    )


def _compute_front_back_contrast_db(hrirs: MeasuredHrirs) -> float:
    """Return the median difference between a direction's ILD and that of its front-back mirror image."""
    magnitudes = np.abs(hrirs.spectra[..., _IS_PINNA_BAND]) + 1e-9
    ilds_db = 20 * np.log10(magnitudes[:, 0] / magnitudes[:, 1])  # (directions, bins)
    mirror_indices = ((hrirs.directions * (-1, 1, 1)) @ hrirs.directions.T).argmax(axis=1)
    contrasts_db = np.abs(ilds_db - ilds_db[mirror_indices]).mean(axis=1)
    return float(np.median(contrasts_db[np.abs(hrirs.directions[:, 0]) > _MIN_MIRROR_X]))
