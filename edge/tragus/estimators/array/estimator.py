"""The estimator of an array."""

import numpy as np

from tragus.dsp.spectral_stage import Spectrum
from tragus.estimators.array.decoder import ArrayDecoder
from tragus.estimators.array.fusion import CIRCLE_GRID_DEG, OUTPUT_SIZE
from tragus.estimators.base import Estimator, Observation
from tragus.estimators.compact import PairNetwork
from tragus.models.array import ArrayModel
from tragus.models.description import MicrophonePair
from tragus.models.tensors import PRESENCE_LOGIT, VALUES_PER_DIRECTION

# The network's presence decays slowly after a talker stops, so a logit below its recent mean is lowered further.
_RELEASE_GAIN = 0.5
_PRESENCE_MEAN_RATE = 0.1  # per block
_PRESENCE_COLUMNS = slice(1 + PRESENCE_LOGIT, None, VALUES_PER_DIRECTION)


class ArrayEstimator(Estimator):
    """Finds up to two talkers, with one network for each selected pair and one VAD decision for the device."""

    azimuths_deg = CIRCLE_GRID_DEG

    def __init__(self, model: ArrayModel) -> None:
        self._model = model
        self._networks: dict[MicrophonePair, PairNetwork] = {}
        self.exclude_channels(())

    @property
    def probabilities(self) -> np.ndarray:  # type: ignore[override]
        return self._decoder.compute_probabilities(self._outputs)

    def exclude_channels(self, failed_channels: tuple[int, ...]) -> None:
        model = self._model
        pairs = model.select_pairs(failed_channels)
        self._networks = {pair: self._networks.get(pair) or PairNetwork(model.load_pair_model(pair)) for pair in pairs}
        self._spectrum_indices = [model.pairs.index(pair) for pair in pairs]
        self._outputs = np.zeros((len(pairs), OUTPUT_SIZE), np.float32)
        self._presence_logits = self._outputs[:, _PRESENCE_COLUMNS]
        self._mean_presence_logits = np.zeros_like(self._presence_logits)
        self._decoder = ArrayDecoder(model, pairs)

    def process_block(self, spectrum: Spectrum, t: float) -> Observation:
        outputs = self._outputs
        logit_sum = 0.0
        for row, network in enumerate(self._networks.values()):
            outputs[row] = network.process_pair(spectrum.pairs[self._spectrum_indices[row]])
            logit_sum += outputs.item(row, 0)
        self._shorten_presence_release()
        return self._decoder.decode_outputs(outputs, logit_sum / len(outputs), t)

    def _shorten_presence_release(self) -> None:
        deviations = self._presence_logits - self._mean_presence_logits
        self._mean_presence_logits += _PRESENCE_MEAN_RATE * deviations
        self._presence_logits += _RELEASE_GAIN * np.minimum(deviations, 0)

    def turn(self, left_deg: float) -> None:
        for network in self._networks.values():
            network.rotate_yaw(left_deg)

    def forget(self) -> None:
        for network in self._networks.values():
            network.network.reset()
        self._mean_presence_logits[:] = 0
        self._decoder.gate.close()

    def pause(self) -> None:
        for network in self._networks.values():
            network.network.reset_vad_state()
        self._decoder.gate.close()

    def restart(self) -> None:
        for network in self._networks.values():
            network.reset()
        self._mean_presence_logits[:] = 0
        self._decoder.gate.close()
