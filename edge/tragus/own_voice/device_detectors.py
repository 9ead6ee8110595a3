"""Own-voice detection and double-talk localization for a whole device: one pair, or several pairs of an array."""

import numpy as np

from tragus.dsp.spectral_stage import Spectrum
from tragus.errors import require
from tragus.estimators.array.decoder import ArrayDecoder
from tragus.estimators.array.fusion import LATERAL_GRID_DEG, OUTPUT_SIZE
from tragus.estimators.base import Candidate
from tragus.models.array import ArrayModel
from tragus.models.description import MicrophonePair
from tragus.models.spatial import SpatialInfo
from tragus.models.tensors import MAIN_LOGIT, PRESENCE_LOGIT, VALUES_PER_DIRECTION
from tragus.models.tflite import ModelInfo
from tragus.own_voice.detection import INACTIVE_LOGIT, OwnVoiceDetector
from tragus.own_voice.direction import locate_external_talker
from tragus.own_voice.double_talk import SRP_AZIMUTHS_DEG
from tragus.own_voice.profile import OwnVoice
from tragus.own_voice.tables import make_voice_tables
from tragus.own_voice.weights import load_bundled_weights

_FRONTAL_HORIZONTAL_PRIOR = 0.4  # the probability of a talker in front and on the horizon, assumed for a 3-D model
_MAX_ARRAY_PAIR_COUNT = 3
_MIN_PROBABILITY = 1e-12

# The SRP has no VAD and finds one talker, so the array's decoder gets these in place of a network's logits.
_SPEECH_LOGIT = 2.0
_ABSENT_LOGIT = -10.0


class PairVoiceDetector:
    """Runs the detector on the pair at `pair_index` of each spectrum."""

    axis_deg = 0.0

    def __init__(self, voice: OwnVoice, info: ModelInfo | SpatialInfo, delay_us: float, pair_index: int = 0) -> None:
        weights = load_bundled_weights()
        self._detector = OwnVoiceDetector(make_voice_tables(voice, info, delay_us), weights)
        self._pair_index = pair_index
        self._is_3d_model = isinstance(info, SpatialInfo)
        self._sharpness = float(weights["sharpness"][0])
        self._srp_map = self._detector.state["srp_map"]
        self._probabilities = np.empty(len(SRP_AZIMUTHS_DEG))

    def detect_voices(self, spectrum: Spectrum) -> tuple[int, int]:
        """Return the Q8 logits of the own voice and of an external talker, as `OwnVoiceDetector` does."""
        return self._detector.process_pair(spectrum.pairs[self._pair_index])

    def locate_talker(self) -> tuple[Candidate, ...]:
        lateral_deg, confidence = locate_external_talker(self._srp_map, self._probabilities, self._sharpness)
        if self._is_3d_model:
            return (Candidate(lateral_deg, confidence * _FRONTAL_HORIZONTAL_PRIOR, 0.0),)
        return (Candidate(lateral_deg, confidence),)

    def compute_probabilities(self, azimuths_deg: np.ndarray) -> np.ndarray:
        """Return the distribution behind the last `locate_talker`, at the lateral angles `azimuths_deg`."""
        interpolated = np.interp(azimuths_deg, SRP_AZIMUTHS_DEG, self._probabilities) + _MIN_PROBABILITY
        return interpolated / interpolated.sum()

    def halve_srp(self, halving_count: int) -> None:
        self._srp_map >>= min(halving_count, 31)

    def reset_talker_state(self) -> None:
        self._detector.reset_talker_state()

    def reset(self) -> None:
        self._detector.reset()


class ArrayVoiceDetector:
    """Averages the logits of up to three pairs, and fuses their SRP maps as the array's estimator fuses outputs."""

    def __init__(self, voice: OwnVoice, model: ArrayModel) -> None:
        self._model = model
        self._voices = {MicrophonePair(*pair.channels): voice.select_pair(pair) for pair in voice.array_pairs}
        if model.channel_count == 2 and not self._voices:
            self._voices = {model.pairs[0]: voice}
        require(
            bool(self._voices) and self._voices.keys() <= set(model.pairs),
            f"the own voice was enrolled for {voice.device} of another layout; run `tragus enroll` on this device",
        )
        self._detectors: dict[MicrophonePair, PairVoiceDetector] = {}
        self.exclude_channels(())

    def exclude_channels(self, failed_channels: tuple[int, ...]) -> None:
        model = self._model
        pairs = [pair for pair in self._voices if not set(pair) & set(failed_channels)][:_MAX_ARRAY_PAIR_COUNT]
        self._detectors = {pair: self._detectors.get(pair) or self._create_detector(pair) for pair in pairs}
        self._decoder = ArrayDecoder(model, pairs or model.pairs[:1])
        self.axis_deg = self._decoder.coverage.axis_deg
        self._outputs = np.zeros((len(pairs), OUTPUT_SIZE), np.float32)
        self._outputs[:, 1 + PRESENCE_LOGIT :: VALUES_PER_DIRECTION] = _ABSENT_LOGIT

    def detect_voices(self, spectrum: Spectrum) -> tuple[int, int]:
        own_logits = []
        double_talk_logits = []
        for detector in self._detectors.values():
            own_logit, double_talk_logit = detector.detect_voices(spectrum)
            own_logits.append(own_logit)
            if double_talk_logit == INACTIVE_LOGIT:
                detector.reset_talker_state()  # a flat map leaves the direction to the other pairs
            else:
                double_talk_logits.append(double_talk_logit)
        if 2 * len(double_talk_logits) <= len(own_logits):  # a talker in line with one pair may pass for the own voice
            return INACTIVE_LOGIT, INACTIVE_LOGIT
        return sum(own_logits) // len(own_logits), sum(double_talk_logits) // len(double_talk_logits)

    def locate_talker(self) -> tuple[Candidate, ...]:
        for output, detector in zip(self._outputs, self._detectors.values(), strict=True):
            detector.locate_talker()
            output[1 + MAIN_LOGIT :: VALUES_PER_DIRECTION] = np.log(detector.compute_probabilities(LATERAL_GRID_DEG))
        return self._decoder.decode_outputs(self._outputs, _SPEECH_LOGIT, 0.0).candidates

    def compute_probabilities(self, _: np.ndarray) -> np.ndarray:
        return self._decoder.compute_probabilities(self._outputs)

    def halve_srp(self, halving_count: int) -> None:
        for detector in self._detectors.values():
            detector.halve_srp(halving_count)

    def reset_talker_state(self) -> None:
        for detector in self._detectors.values():
            detector.reset_talker_state()

    def reset(self) -> None:
        for detector in self._detectors.values():
            detector.reset()

    def _create_detector(self, pair: MicrophonePair) -> PairVoiceDetector:
        info = self._model.load_pair_model(pair).info
        return PairVoiceDetector(self._voices[pair], info, 0.0, self._model.pairs.index(pair))
