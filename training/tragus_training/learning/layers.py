"""The layers and reshapes that the VAD and DOA networks share.

Axis 0 holds any number of blocks. A length of 1 means export, where some layers use operators that LiteRT runs faster.
Each `name=` is part of the weight names that training runs store, so it cannot change.
"""

import math
from typing import Any

import keras
from keras import layers, ops

from tragus.models.tensors import STATE_SCALE

Tensor = Any


class LagConvolution(layers.Layer):
    """A three-tap dilated convolution along the directions. The kernel is stored as a matrix, as Muon requires."""

    def __init__(self, input_channel_count: int, channel_count: int, dilation: int, **options: Any) -> None:
        super().__init__(**options)
        self.dilation = dilation
        self.kernel = self.add_weight((3 * input_channel_count, channel_count), "he_uniform", name="kernel")
        self.bias = self.add_weight((channel_count,), "zeros", name="bias")

    def call(self, x: Tensor) -> Tensor:
        """Map (blocks, directions, input channels) to (blocks, directions, channels)."""
        if x.shape[0] == 1:
            kernel = ops.reshape(self.kernel, (1, 3, x.shape[-1], -1))
            y = ops.conv(ops.expand_dims(x, 1), kernel, padding="same", dilation_rate=(1, self.dilation))
            return ops.squeeze(y + self.bias, 1)
        # XLA on a CPU trains the same convolution faster as one matrix product.
        taps = ops.concatenate(ops.split(self.kernel, 3), axis=1)
        lower, centre, upper = ops.split(ops.matmul(x, taps), 3, axis=-1)
        lower = ops.pad(lower[:, : -self.dilation], [(0, 0), (self.dilation, 0), (0, 0)])
        upper = ops.pad(upper[:, self.dilation :], [(0, 0), (0, self.dilation), (0, 0)])
        return lower + centre + upper + self.bias


class BandConvolution(layers.Layer):
    """A four-tap convolution across the bands, with a stride of two and a ReLU."""

    def __init__(self, input_channel_count: int, channel_count: int, **options: Any) -> None:
        super().__init__(**options)
        self.kernel = self.add_weight((4 * input_channel_count, channel_count), "he_uniform", name="kernel")
        self.bias = self.add_weight((channel_count,), "zeros", name="bias")

    def call(self, x: Tensor) -> Tensor:
        """Map (blocks, bands, input channels) to (blocks, bands / 2 - 1, channels)."""
        if x.shape[0] == 1:
            kernel = ops.reshape(self.kernel, (1, 4, x.shape[-1], -1))
            return ops.squeeze(ops.relu(ops.conv(ops.expand_dims(x, 1), kernel, (1, 2)) + self.bias), 1)
        band_pairs = split_rows(x[:, : x.shape[1] // 2 * 2], 2 * x.shape[-1])
        patches = ops.concatenate([band_pairs[:, :-1], band_pairs[:, 1:]], axis=-1)
        return ops.relu(ops.matmul(patches, self.kernel) + self.bias)


class GatedStateUpdate(layers.Layer):
    """A GRU-style update gate. `fake_quantize` rounds the state to its int8 grid, with a straight-through gradient."""

    def __init__(self, state_size: int, **options: Any) -> None:
        super().__init__(**options)
        self.gate = layers.Dense(state_size, "sigmoid", bias_initializer=keras.initializers.Constant(-1.0), name="gate")
        self.candidate = layers.Dense(state_size, "tanh", name="candidate")

    def call(self, hidden: Tensor, state: Tensor, fake_quantize: bool) -> Tensor:
        state = state + self.gate(hidden) * (self.candidate(hidden) - state)
        if not fake_quantize:
            return state
        quantized = ops.round(state / STATE_SCALE) * STATE_SCALE
        return state + ops.stop_gradient(quantized - state)


class RecurrentCell(layers.Layer):
    """An RNN cell: one hidden layer over the input and the state, followed by a gated state update."""

    def __init__(self, hidden_size: int, state_size: int, **options: Any) -> None:
        super().__init__(**options)
        self.state_size = self.output_size = state_size
        self.feedback = layers.Dense(hidden_size, use_bias=False, name="recall")
        self.state_update = GatedStateUpdate(state_size, name="memory")
        self(ops.zeros((2, hidden_size)), [ops.zeros((2, state_size))])

    def call(self, x: Tensor, states: list[Tensor], fake_quantize: bool = True) -> tuple[Tensor, list[Tensor]]:
        hidden = ops.relu(x + self.feedback(states[0]))
        state = self.state_update(hidden, states[0], fake_quantize=fake_quantize)
        return state, [state]


class StreamingRnn(layers.Layer):
    """An RNN that runs over whole scenes in training, and over one block when exported."""

    def __init__(self, cell: layers.Layer, **options: Any) -> None:
        super().__init__(**options)
        self.rnn = layers.RNN(cell, return_sequences=True, name="rnn")

    def build(self, x_shape: tuple[int, ...]) -> None:
        self.rnn.build((None, None, x_shape[-1]))

    def call(self, x: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """Map (scenes * blocks, inputs) and the (scenes, units) initial state to all states and the final ones."""
        scene_count = state.shape[0]
        if x.shape[0] == scene_count:
            state, _ = self.rnn.cell(x, [state], fake_quantize=False)
            return state, state
        states = self.rnn(ops.reshape(x, (scene_count, -1, x.shape[-1])), initial_state=[state])
        return ops.reshape(states, (-1, states.shape[-1])), states[:, -1]


def apply_dense_to_pair(dense: layers.Dense, first: Tensor, second: Tensor) -> Tensor:
    """Apply `dense` to the concatenation of two tensors. Export keeps them apart, so each has its own int8 scale."""
    if first.shape[0] != 1:
        return dense(ops.concatenate([first, second], axis=-1))
    first_kernel, second_kernel = ops.split(dense.kernel, [first.shape[-1]])
    return dense.activation(ops.matmul(first, first_kernel) + dense.bias + ops.matmul(second, second_kernel))


def split_rows(x: Tensor, width: int) -> Tensor:
    """Reshape (blocks, ...) to (blocks, rows, width)."""
    return ops.reshape(x, (-1, math.prod(x.shape[1:]) // width, width))


def flatten_rows(x: Tensor) -> Tensor:
    """Reshape (blocks, ...) to (blocks, values)."""
    return ops.reshape(x, (-1, math.prod(x.shape[1:])))
