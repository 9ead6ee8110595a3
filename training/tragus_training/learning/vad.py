"""The VAD network. Its input is the band levels and their spectral fine structure, with no spatial feature.

Each `name=` is part of the weight names that training runs store, so it cannot change.
"""

from typing import Any

from keras import layers

from tragus_training.learning.layers import BandConvolution, RecurrentCell, StreamingRnn, Tensor, flatten_rows

VAD_STATE_SIZE = 80
_HARMONIC_CHANNEL_COUNT = 32
_FORMANT_CHANNEL_COUNT = 48
_HIDDEN_SIZE = 96
_DROPOUT_RATE = 0.15  # the network would overfit the corpus's thousand non-speech clips


class VadNetwork(layers.Layer):
    def __init__(self, features_per_band: int, **options: Any) -> None:
        super().__init__(**options)
        self.harmonics = BandConvolution(features_per_band, _HARMONIC_CHANNEL_COUNT, name="harmonics")
        self.formants = BandConvolution(_HARMONIC_CHANNEL_COUNT, _FORMANT_CHANNEL_COUNT, name="formants")
        self.dropout = layers.Dropout(_DROPOUT_RATE, name="dropout")
        self.spectrum = layers.Dense(_HIDDEN_SIZE, name="spectrum")
        self.rnn = StreamingRnn(RecurrentCell(_HIDDEN_SIZE, VAD_STATE_SIZE, name="cell"), name="history")
        self.readout = layers.Dense(1, name="verdict")

    def call(self, levels: Tensor, state: Tensor, training: bool = False) -> tuple[Tensor, Tensor]:
        """Map (blocks, bands, features) levels to the (blocks, 1) speech logit and the next state."""
        formants = flatten_rows(self.formants(self.harmonics(levels)))
        spectrum = self.spectrum(self.dropout(formants, training=training))
        states, next_state = self.rnn(spectrum, state)
        return self.readout(states), next_state
