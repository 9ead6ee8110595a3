"""The product's estimator for a pair: features, a recurrent network, peak decoding and the VAD gate.

A talker at the lateral angle a gives a TDOA d(a), so the cross-correlation of every band peaks at that lag. The front
end takes its lags at d of each direction of the grid, which puts a talker in the same column on any device. The network
weights the bands and integrates each column over time. Its logits z give p = softmax(z), and its offsets o refine the
grid: the angle is sum(p (a + o)) / sum(p) over the highest peak. The mass of p within 10 degrees of that angle, once
calibrated, is the confidence.
"""

import math

import numpy as np

from tragus.dsp.spectral_stage import Spectrum
from tragus.estimators.base import DirectionMap, Estimator, Observation
from tragus.estimators.gate import Gate
from tragus.estimators.peaks import decode_peaks
from tragus.features.extractor import FeatureExtractor
from tragus.features.settings import Features
from tragus.models.runner import Network
from tragus.models.tflite import Model, ModelInfo, load_model

_MIN_YAW_STEP_DEG = 0.3  # in one block; less may be a gyroscope's noise
_STATE_DECAY_DEG = 9.0  # a yaw change of this size leaves 1/e of the direction state
_YAW_JUMP_DEG = 20.0  # in one block, which is faster than a neck


class PairNetwork:
    """The feature extractor and the network of one pair of microphones."""

    def __init__(self, model: Model) -> None:
        self._extractor = FeatureExtractor(model.info.front_end)
        self.network = Network(model)
        self._has_yaw_jumped = False

    def process_pair(self, pair: np.ndarray) -> np.ndarray:
        """Return the network's output for one block's `pair` spectrum. The next call overwrites it."""
        network = self.network
        self._extractor.extract_features(pair, network.inputs)
        output = network.run_block()
        if self._has_yaw_jumped:  # this block began before the jump, and would leave a second peak at the old angle
            network.decay_direction_state(0.0)
            self._has_yaw_jumped = False
        return output

    def rotate_yaw(self, yaw_delta_deg: float) -> None:
        """Decay the direction state; the tracker integrates in the room's frame instead.

        Shifting the state would need the side, since a talker behind moves the opposite way to one in front.
        """
        if abs(yaw_delta_deg) > _MIN_YAW_STEP_DEG:
            self.network.decay_direction_state(math.exp(-abs(yaw_delta_deg) / _STATE_DECAY_DEG))
            self._has_yaw_jumped = abs(yaw_delta_deg) > _YAW_JUMP_DEG

    def reset(self) -> None:
        self._extractor.reset()
        self.network.reset()


class Decoder:
    """Turns a pair network's outputs into observations. Scoring runs it on stored outputs."""

    def __init__(self, info: ModelInfo) -> None:
        self.azimuths_deg = np.array(info.azimuths_deg, float)
        self.gate = Gate(info)
        self._probabilities = np.zeros_like(self.azimuths_deg)
        self._directions = DirectionMap(self.azimuths_deg, self._probabilities)
        self._undecoded_output: np.ndarray | None = None  # most blocks have no speech, and need no peaks

    def decode_output(self, output: np.ndarray, t: float) -> Observation:
        """Decode one block's float32 `output`."""
        speech_logit = output.item(0)
        if not self.gate.is_speech(speech_logit):
            self.gate.close()
            self._undecoded_output = output
            return Observation(t, False)
        self._undecoded_output = None
        candidates = self.gate.select_candidates(decode_peaks(output, self.azimuths_deg, self._probabilities))
        return Observation(t, True, candidates, False, self._directions, 0.0, speech_logit)

    def get_probabilities(self) -> np.ndarray:
        """Return the last block's probability for each of `azimuths_deg`."""
        if self._undecoded_output is not None:
            decode_peaks(self._undecoded_output, self.azimuths_deg, self._probabilities)
        return self._probabilities


class CompactEstimator(Estimator):
    """Finds up to two talkers with the first pair of microphones, and tells speech from other sounds."""

    def __init__(self, model: Model) -> None:
        self._pair_network = PairNetwork(model)
        self._decoder = Decoder(model.info)
        self.update_samples = model.info.front_end.block_size
        self.azimuths_deg = self._decoder.azimuths_deg
        self.features: Features = self._pair_network.network.inputs

    @property
    def probabilities(self) -> np.ndarray:  # type: ignore[override]
        return self._decoder.get_probabilities()

    def process_block(self, spectrum: Spectrum, t: float) -> Observation:
        return self._decoder.decode_output(self._pair_network.process_pair(spectrum.pairs[0]), t)

    def turn(self, left_deg: float) -> None:
        self._pair_network.rotate_yaw(left_deg)

    def forget(self) -> None:
        self._pair_network.network.reset()
        self._decoder.gate.close()

    def pause(self) -> None:
        """Keep the direction state, from which the network finds the next talker more exactly than from zeros."""
        self._pair_network.network.reset_vad_state()
        self._decoder.gate.close()

    def restart(self) -> None:
        self._pair_network.reset()
        self._decoder.gate.close()


def create_vad() -> CompactEstimator:
    """Return an estimator for its `speech` alone, which does not depend on the geometry."""
    return CompactEstimator(load_model("head"))
