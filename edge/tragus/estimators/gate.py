"""The VAD gate, which decides which decoded peaks are talkers and calibrates their confidence."""

from tragus.estimators.base import Candidate
from tragus.estimators.peaks import DecodedPeaks
from tragus.geometry import compute_endfire_proximity
from tragus.models.confidence import TOLERANCE_DEG, calibrate_confidence, compute_sigmoid
from tragus.models.tflite import ModelInfo


class Gate:
    """Applies hysteresis to the speech logit and to the second talker's logit.

    Attributes:
        peak_age: For how many blocks in a row the main peak has been speech from the same direction.
    """

    def __init__(self, info: ModelInfo) -> None:
        self._calibration = info.calibration
        self._gating = info.gating
        self.peak_age = 0
        self._main_deg = 0.0
        self._talker_count = 0  # in the previous block

    def close(self) -> None:
        self._talker_count = 0

    def is_speech(self, speech_logit: float) -> bool:
        """Test the next block's `speech_logit` against the threshold that applies now."""
        return speech_logit >= (self._gating.speech_off if self._talker_count else self._gating.speech_on)

    def select_candidates(self, peaks: DecodedPeaks) -> tuple[Candidate, ...]:
        """Return the next block's talkers: none, one or two."""
        if not self.is_speech(peaks.speech_logit):
            self.close()
            return ()

        gating = self._gating
        is_onset = not self._talker_count
        has_moved = TOLERANCE_DEG < abs(peaks.main_deg - self._main_deg) < 360 - TOLERANCE_DEG
        self.peak_age = 1 if is_onset or has_moved else self.peak_age + 1
        self._main_deg = peaks.main_deg
        logit_penalty = gating.onset_penalty / self.peak_age
        confidence = calibrate_confidence(self._calibration, peaks.mass, peaks.speech_logit, logit_penalty)
        main = self._make_candidate(peaks.main_deg, confidence)

        second_threshold = gating.second_off if self._talker_count == 2 else gating.second_on
        if is_onset or peaks.second_logit <= second_threshold:  # half of the second peaks at an onset are false
            self._talker_count = 1
            return (main,)
        self._talker_count = 2
        second_confidence = compute_sigmoid(gating.second_slope * peaks.second_logit + gating.second_offset)
        return main, self._make_candidate(peaks.second_deg, second_confidence)

    def _make_candidate(self, lateral_deg: float, confidence: float) -> Candidate:
        endfire_loss = self._gating.axis_loss and self._gating.axis_loss * compute_endfire_proximity(lateral_deg)
        return Candidate(lateral_deg, confidence * (1 - endfire_loss))
