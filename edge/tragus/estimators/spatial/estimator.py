"""The estimator of a 3-D model: one second of interaural cues, matched against one head's templates."""

import numpy as np

from tragus.dsp.spectral_stage import Spectrum
from tragus.estimators.base import Candidate, Estimator, Observation
from tragus.estimators.compact import create_vad
from tragus.estimators.spatial.accumulator import SlidingAccumulator
from tragus.estimators.spatial.composite import CompositeMatcher
from tragus.estimators.spatial.covariance import CovarianceMatcher
from tragus.estimators.spatial.match import TemplateMatcher
from tragus.geometry import to_angles_deg
from tragus.models.confidence import calibrate_confidence
from tragus.models.spatial import SpatialModel

_PRE_ROLL_BLOCK_COUNT = 3  # speech begins before the VAD detects it
_MAX_YAW_CHANGE_DEG = 5.0  # the statistics cannot be rotated, so they are discarded after a larger rotation
_Q31_TO_FLOAT = np.float32(2**-31)


def create_matcher(model: SpatialModel) -> TemplateMatcher:
    """Return a new matcher of the kind that the model's description names."""
    if model.info.estimator == "covariance":
        return CovarianceMatcher(model.directions, model.responses)
    cue_indices_by_snr = {level.snr_db: level.cues for level in model.info.levels}
    return CompositeMatcher(model.directions, model.responses, cue_indices_by_snr)


class SpatialEstimator(Estimator):
    """Finds one talker anywhere on the sphere."""

    def __init__(self, model: SpatialModel) -> None:
        self._vad = create_vad()
        self._accumulator = SlidingAccumulator(create_matcher(model))
        self._calibration = model.info.calibration
        self._reusable_candidates: tuple[Candidate, ...] = ()
        self._yaw_change_deg = 0.0  # since the oldest statistics in the window

    def process_block(self, spectrum: Spectrum, t: float) -> Observation:
        self._accumulator.add_block(spectrum.samples.T[:2] * _Q31_TO_FLOAT)
        if not self._vad.process_block(spectrum, t).speech:
            self._truncate_window(_PRE_ROLL_BLOCK_COUNT)
            return Observation(t, False)
        # A one-second window changes slowly, so each match serves two blocks, which saves a third of the CPU.
        if self._reusable_candidates:
            candidates = self._reusable_candidates
            self._reusable_candidates = ()
        else:
            candidates = self._find_candidates()
            self._reusable_candidates = candidates
        return Observation(t, True, candidates)

    def turn(self, left_deg: float) -> None:
        self._yaw_change_deg += left_deg
        if abs(self._yaw_change_deg) > _MAX_YAW_CHANGE_DEG:
            self._truncate_window(0)
            self._yaw_change_deg = 0.0

    def forget(self) -> None:
        self._vad.forget()
        self._truncate_window(0)

    def restart(self) -> None:
        self._vad.restart()
        self._accumulator.reset()
        self._reusable_candidates = ()

    def _find_candidates(self) -> tuple[Candidate, ...]:
        match = self._accumulator.find_match()
        if match is None:
            return ()
        azimuth_deg, elevation_deg = to_angles_deg(*match.direction.tolist())
        confidence = calibrate_confidence(self._calibration, match.mass, match.log_residual)
        return (Candidate(azimuth_deg, confidence, elevation_deg),)

    def _truncate_window(self, block_count: int) -> None:
        self._accumulator.truncate_window(block_count)
        self._reusable_candidates = ()
