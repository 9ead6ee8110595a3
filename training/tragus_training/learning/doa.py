"""The DOA network: a compact, recurrent form of the multiscale dilated CNN of Wu et al. (2020).

A context branch gates each band of each covariance weighting. Dilated convolutions run along the lags of the gated
CCF, a dense branch reads the ILD, and a recurrent state at each direction accumulates their output.

Each `name=` is part of the weight names that training runs store, so it cannot change.
"""

from typing import Any

from keras import layers, ops

from tragus.features.settings import WEIGHTING_COUNT
from tragus_training.learning.layers import (
    GatedStateUpdate,
    LagConvolution,
    RecurrentCell,
    StreamingRnn,
    Tensor,
    apply_dense_to_pair,
    flatten_rows,
    split_rows,
)

CONTEXT_STATE_SIZE = 32
DIRECTION_STATE_SIZE = 16  # at each direction
_CONTEXT_SIZE = 48
_CCF_CHANNEL_COUNT = 32
_BRANCH_CHANNEL_COUNT = 16
_EMBEDDING_SIZE = 24  # at each direction
_DILATIONS = (2, 5)
_BOTTLENECK_SIZE = 5  # at each direction, into and out of the layer that sees all directions
_FUSION_SIZE = 96
_OUTPUTS_PER_DIRECTION = 3  # in the order that tragus.models.runner defines


class ContextEncoder(layers.Layer):
    """The recurrent branch that turns band levels and the aperture into a gate for each band and weighting."""

    def __init__(self, band_count: int, **options: Any) -> None:
        super().__init__(**options)
        self.band_pairs = layers.Dense(16, "relu", name="band_pairs")
        self.spectrum = layers.Dense(_CONTEXT_SIZE, name="spectrum")
        self.rnn = StreamingRnn(RecurrentCell(_CONTEXT_SIZE, CONTEXT_STATE_SIZE, name="cell"), name="history")
        self.aperture = layers.Dense(8, "tanh", bias_initializer="random_normal", name="device_size")
        self.context = layers.Dense(_CONTEXT_SIZE, "relu", name="summary")
        self.band_quality = layers.Dense(12, "relu", name="band_quality")
        self.band_gates = layers.Dense(WEIGHTING_COUNT, name="band_gates")
        self.context_gates = layers.Dense(band_count * WEIGHTING_COUNT, name="context_gates")

    def call(self, levels: Tensor, log_aperture: Tensor, state: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the (blocks, _CONTEXT_SIZE) context, the (blocks, bands * weightings) gates, and the next state."""
        spectrum = self.spectrum(flatten_rows(self.band_pairs(split_rows(levels, 2 * levels.shape[-1]))))
        states, next_state = self.rnn(spectrum, state)
        bounded = ops.concatenate([states, self.aperture(log_aperture)], axis=-1)  # both lie in [-1, 1]
        context = apply_dense_to_pair(self.context, ops.relu(spectrum), bounded)
        band_logits = flatten_rows(self.band_gates(self.band_quality(levels)))
        gates = ops.sigmoid(band_logits + self.context_gates(context))
        return context, gates, next_state


class DirectionEncoder(layers.Layer):
    """The feed-forward layers that embed one block's CCF and ILD at each direction."""

    def __init__(self, direction_count: int, **options: Any) -> None:
        super().__init__(**options)
        self.band_mixing = layers.Dense(_CCF_CHANNEL_COUNT, "relu", name="mix_bands")
        self.dilated_branches = [
            LagConvolution(_CCF_CHANNEL_COUNT, _BRANCH_CHANNEL_COUNT, dilation, name=f"dilated_{dilation}")
            for dilation in _DILATIONS
        ]
        self.scale_mixing = layers.Dense(_EMBEDDING_SIZE, use_bias=False, name="merge_scales")
        self.ild_branch = layers.Dense(48, "relu", name="level_difference")
        self.bottleneck = layers.Dense(_BOTTLENECK_SIZE, name="sketch")
        self.fusion = layers.Dense(_FUSION_SIZE, "relu", name="fusion")
        self.per_direction_projection = layers.Dense(direction_count * _BOTTLENECK_SIZE, name="fusion_to_each")
        self.expansion = layers.Dense(_EMBEDDING_SIZE, use_bias=False, name="widen")
        self.shared_projection = layers.Dense(_EMBEDDING_SIZE, name="fusion_to_all")

    def call(self, ccf: Tensor, ild: Tensor, context: Tensor, gates: Tensor) -> Tensor:
        """Return the (blocks, directions * _EMBEDDING_SIZE) embeddings."""
        gated_ccf = split_rows(ccf, gates.shape[-1]) * ops.expand_dims(gates, 1)  # (blocks, directions, gates)
        mixed = self.band_mixing(gated_ccf)
        scales = [mixed, *(ops.relu(branch(mixed)) for branch in self.dilated_branches)]
        local = self.scale_mixing(ops.concatenate(scales, axis=-1))  # (blocks, directions, _EMBEDDING_SIZE)

        ccf_embedding = flatten_rows(self.bottleneck(ops.relu(local)))
        ild_embedding = self.ild_branch(flatten_rows(ild) * gates)
        fused = self.fusion(ops.concatenate([ccf_embedding, ild_embedding, context], axis=-1))
        per_direction = self.expansion(split_rows(self.per_direction_projection(fused), _BOTTLENECK_SIZE))
        shared = ops.expand_dims(self.shared_projection(fused), 1)
        return flatten_rows(local + per_direction + shared)


class DirectionCell(layers.Layer):
    """The RNN cell shared by all directions.

    Adjacent states let it follow a moving talker, and inhibition by the maximum state lets a new talker take over.
    """

    def __init__(self, direction_count: int, **options: Any) -> None:
        super().__init__(**options)
        self.state_size = self.output_size = direction_count * DIRECTION_STATE_SIZE
        self.neighbours = LagConvolution(DIRECTION_STATE_SIZE, _EMBEDDING_SIZE, 1, name="neighbours")
        self.inhibition = layers.Dense(_EMBEDDING_SIZE, use_bias=False, name="inhibition")
        self.state_update = GatedStateUpdate(DIRECTION_STATE_SIZE, name="memory")
        self(ops.zeros((2, direction_count * _EMBEDDING_SIZE)), [ops.zeros((2, self.state_size))])

    def call(self, embeddings: Tensor, states: list[Tensor], fake_quantize: bool = True) -> tuple[Tensor, list[Tensor]]:
        state = split_rows(states[0], DIRECTION_STATE_SIZE)
        excitation = split_rows(embeddings, _EMBEDDING_SIZE) + self.neighbours(state)
        hidden = ops.relu(excitation + self.inhibition(_pool_directions(state)))
        state = flatten_rows(self.state_update(hidden, state, fake_quantize=fake_quantize))
        return state, [state]


class DoaNetwork(layers.Layer):
    def __init__(self, band_count: int, direction_count: int, **options: Any) -> None:
        super().__init__(**options)
        self.context_encoder = ContextEncoder(band_count, name="context")
        self.direction_encoder = DirectionEncoder(direction_count, name="evidence")
        self.rnn = StreamingRnn(DirectionCell(direction_count, name="cell"), name="history")
        self.readout_hidden = layers.Dense(16, "relu", name="readout_hidden")
        self.readout = layers.Dense(_OUTPUTS_PER_DIRECTION, name="readout")

    def call(
        self,
        ccf: Tensor,
        ild: Tensor,
        levels: Tensor,
        log_aperture: Tensor,
        context_state: Tensor,
        direction_state: Tensor,
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return the (blocks, directions * 3) outputs and the two next states."""
        context, gates, context_state = self.context_encoder(levels, log_aperture, context_state)
        states, direction_state = self.rnn(self.direction_encoder(ccf, ild, context, gates), direction_state)
        outputs = self.readout(self.readout_hidden(split_rows(states, DIRECTION_STATE_SIZE)))
        return flatten_rows(outputs), context_state, direction_state


def _pool_directions(x: Tensor) -> Tensor:
    """Take the maximum over axis 1. Export uses a pooling operator, since LiteRT's int8 reduction is not delegated."""
    if x.shape[0] == 1:
        return ops.squeeze(ops.max_pool(ops.expand_dims(x, 1), (1, x.shape[1]), strides=1), 1)
    return ops.max(x, axis=1, keepdims=True)
