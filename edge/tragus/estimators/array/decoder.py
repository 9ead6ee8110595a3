"""From the network outputs of a set of pairs to an observation."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tragus.estimators.array.fusion import (
    AZIMUTH_COUNT,
    CIRCLE_GRID_DEG,
    FUSION_TABLES,
    GRID_STEP_DEG,
    LATERAL_COUNT,
    LATERAL_GRID_DEG,
    fuse_outputs,
)
from tragus.estimators.base import Candidate, DirectionMap, Observation
from tragus.estimators.gate import Gate
from tragus.estimators.peaks import DecodedPeaks
from tragus.geometry import fold_deg, to_unit_vectors
from tragus.models.array import IDEAL_SPACING_MM, ArrayModel, Coverage
from tragus.models.confidence import compute_logit
from tragus.models.description import MicrophonePair

# A flat array cannot tell up from down, and its resolution is even in the cosine of the elevation.
_FLAT_ELEVATIONS_DEG = (0, 18, 28, 37, 45, 53, 62)
_ELEVATIONS_DEG = (-30, -15, 0, 10, 20, 30, 40, 50, 60)
_MAX_FLAT_SLOPE = 0.1  # of a pair's axis
_ELEVATION_PRIOR_DEG = 30.0  # where the prior has fallen to 1/e

# Fitted on validation scenes of 3 to 8 microphones.
_CALIBRATION = (0.66, 0.419, -0.239)
_GATING = {"second_on": -1.7, "second_off": -1.7, "second_slope": 1.118, "second_offset": 2.408, "onset_penalty": 0.331}

_FRONT_HALF = slice(AZIMUTH_COUNT // 4, AZIMUTH_COUNT // 4 + LATERAL_COUNT)


class ArrayDecoder:
    """Fuses and gates the outputs of `pairs`, which are in the order of the rows that `decode_outputs` gets."""

    def __init__(self, model: ArrayModel, pairs: Sequence[MicrophonePair]) -> None:
        self.coverage = model.find_coverage(pairs)
        self._tables = _make_tables(np.array([model.get_baseline_mm(pair) for pair in pairs]), self.coverage)
        self._posterior = np.zeros(AZIMUTH_COUNT)
        info = model.info
        if self.coverage.is_full_circle:
            info = replace(info, calibration=_CALIBRATION, gating=replace(info.gating, axis_loss=0, **_GATING))
            self._directions = DirectionMap(CIRCLE_GRID_DEG, self._posterior)
        else:
            self._directions = DirectionMap(LATERAL_GRID_DEG, self._posterior[_FRONT_HALF])
        self.gate = Gate(info)

    def decode_outputs(self, outputs: np.ndarray, speech_logit: float, t: float) -> Observation:
        """Decode one block's float32 (pairs, OUTPUT_SIZE) `outputs`, given the device's `speech_logit`."""
        coverage = self.coverage
        if not self.gate.is_speech(speech_logit):
            self.gate.close()
            return Observation(t, False, axis_deg=coverage.axis_deg)
        fused = fuse_outputs(outputs, self._tables, self._posterior)
        main_deg, main_elevation_deg, mass, second_deg, second_elevation_deg, presence = fused
        peaks = DecodedPeaks(speech_logit, main_deg, mass, second_deg, compute_logit(min(presence, 1.0)))
        candidates = self.gate.select_candidates(peaks)
        if coverage.is_full_circle:
            elevations_deg = (main_elevation_deg, second_elevation_deg) if coverage.has_elevation else (None, None)
            candidates = tuple(
                Candidate(candidate.azimuth_deg, candidate.confidence, elevation_deg, True)
                for candidate, elevation_deg in zip(candidates, elevations_deg, strict=False)
            )
        return Observation(t, True, candidates, False, self._directions, coverage.axis_deg, speech_logit)

    def compute_probabilities(self, outputs: np.ndarray) -> np.ndarray:
        """Return the main talker's probability at each of CIRCLE_GRID_DEG, in the device's frame."""
        fuse_outputs(outputs, self._tables, self._posterior)
        if self.coverage.is_full_circle:
            return self._posterior
        lateral_deg = fold_deg(CIRCLE_GRID_DEG - self.coverage.axis_deg)
        mirrored = np.interp(lateral_deg, LATERAL_GRID_DEG, self._posterior[_FRONT_HALF])
        return mirrored / mirrored.sum()


def _make_tables(baselines_mm: np.ndarray, coverage: Coverage) -> np.ndarray:
    """Return an array of one FUSION_TABLES record, in a frame whose x is the coverage's broadside."""
    spacings_mm = np.linalg.norm(baselines_mm, axis=1)
    frame = np.vstack([to_unit_vectors([coverage.axis_deg, coverage.axis_deg + 90]), (0, 0, 1)])
    axes = baselines_mm @ frame.T / spacings_mm[:, None]
    elevations_deg = np.array(_FLAT_ELEVATIONS_DEG if abs(axes[:, 2]).max() < _MAX_FLAT_SLOPE else _ELEVATIONS_DEG)
    if coverage.is_line:  # searching the elevation too would double the error
        elevations_deg = np.zeros(1)
        axes[:, 2] = 0

    points = to_unit_vectors(CIRCLE_GRID_DEG, elevations_deg[:, None]).reshape(-1, 3)
    is_searched = coverage.is_full_circle | (abs(CIRCLE_GRID_DEG) <= 90)
    log_priors = np.where(is_searched, -np.square(elevations_deg[:, None] / _ELEVATION_PRIOR_DEG), -np.inf)
    lateral_deg = np.degrees(np.arcsin((axes @ points.T).clip(-1, 1)))
    positions = (lateral_deg - LATERAL_GRID_DEG[0]) / GRID_STEP_DEG
    indices = np.minimum(positions.astype(int), LATERAL_COUNT - 2)

    tables = np.zeros(1, FUSION_TABLES)
    record = tables[0]
    pair_count, point_count = positions.shape
    record["point_count"] = point_count
    record["is_full_circle"] = coverage.is_full_circle
    record["axes"][:pair_count] = axes
    record["pair_weights"][:pair_count] = np.square(np.minimum(spacings_mm / IDEAL_SPACING_MM, 1))
    record["points"][:point_count] = points
    record["log_priors"][:point_count] = log_priors.ravel() / pair_count  # the scores are means over the pairs
    record["fractions"][:pair_count, :point_count] = positions - indices
    record["lateral_indices"][:pair_count, :point_count] = indices
    return tables
