"""The estimator of Wu et al. (2020): a network classifies each frame, and its last 20 outputs are averaged."""

from collections import deque

import numpy as np

from tragus.dsp.spectral_stage import Spectrum
from tragus.estimators.base import Candidate, DirectionMap, Estimator, Observation
from tragus.estimators.compact import create_vad
from tragus.features.front_end import FrontEnd
from tragus.features.levels import PEAK_LEVEL
from tragus.features.settings import FRAME_LEVELS
from tragus.models.confidence import TOLERANCE_DEG, calibrate_confidence
from tragus.models.runner import Network
from tragus.models.tflite import Model

AVERAGED_FRAME_COUNT = 20
_MAX_YAW_CHANGE_DEG = 4.0  # the averaged frames are discarded after a larger rotation
_MIN_FRAME_LEVEL = PEAK_LEVEL - 80  # 30 dB below the recent peak


def find_audible_frames(levels: np.ndarray) -> np.ndarray:
    """Return a mask of the frames of (frames, bands, columns) `levels` that have enough energy to count."""
    return levels[..., FRAME_LEVELS].max(axis=-1) > _MIN_FRAME_LEVEL


def compute_softmax(logits: np.ndarray) -> np.ndarray:
    weights = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True)


def find_peak(probabilities: np.ndarray, azimuths_deg: np.ndarray) -> tuple[float, float]:
    """Return the most probable azimuth, and the probability within 10 degrees of it."""
    peak_deg = azimuths_deg[probabilities.argmax()]
    is_near = np.abs(azimuths_deg - peak_deg) <= TOLERANCE_DEG
    return float(peak_deg), float(probabilities[is_near].sum())


class FrameEstimator(Estimator):
    """Finds one talker on the model's grid. The paper specifies other frames, so it has a front end of its own."""

    def __init__(self, model: Model) -> None:
        self._vad = create_vad()
        self._front_end = FrontEnd(model.info.front_end)
        self._network = Network(model)
        self._calibration = model.info.calibration
        self._frame_probabilities: deque[np.ndarray] = deque(maxlen=AVERAGED_FRAME_COUNT)
        self._yaw_change_deg = 0.0  # since the frames were last discarded
        self.azimuths_deg = np.array(model.info.azimuths_deg, float)
        self.probabilities = compute_softmax(np.zeros_like(self.azimuths_deg))

    def process_block(self, spectrum: Spectrum, t: float) -> Observation:
        is_speech = self._vad.process_block(spectrum, t).speech
        features = self._front_end.process(spectrum.samples[:, :2])
        probabilities = compute_softmax(self._network.run_sequence(features))
        self._frame_probabilities.extend(probabilities[find_audible_frames(features.levels)])
        if not self._frame_probabilities:
            return Observation(t, is_speech)
        self.probabilities = np.mean(self._frame_probabilities, axis=0, dtype=float)
        azimuth_deg, mass = find_peak(self.probabilities, self.azimuths_deg)
        candidate = Candidate(azimuth_deg, calibrate_confidence(self._calibration, mass, 0))
        return Observation(t, is_speech, (candidate,), directions=DirectionMap(self.azimuths_deg, self.probabilities))

    def turn(self, left_deg: float) -> None:
        self._yaw_change_deg += left_deg
        if abs(self._yaw_change_deg) > _MAX_YAW_CHANGE_DEG:
            self._frame_probabilities.clear()
            self._yaw_change_deg = 0.0

    def forget(self) -> None:
        self._vad.forget()
        self._frame_probabilities.clear()

    def restart(self) -> None:
        self._vad.restart()
        self._front_end.reset()
        self._frame_probabilities.clear()
