"""Floating-point training of the double-talk mask estimator, and its quantization to the device's integers."""

from collections.abc import Sequence

import keras
import numpy as np
from keras import ops

from tragus.framing import BIN_COUNT, FRAMES_PER_BLOCK
from tragus.own_voice.double_talk import SRP_AZIMUTHS_DEG, SRP_BITS, SRP_DECAY_SHIFT
from tragus.own_voice.mask import DIFFUSE_FRACTION, HIDDEN_UNIT_COUNT, MASK, MASK_WEIGHTS, OUTPUT_COUNT, OWN_FRACTION
from tragus.own_voice.mask_features import MASK_FEATURE_COUNT
from tragus_training.learning.layers import Tensor
from tragus_training.learning.mask.training import FEATURE_SCALE, make_azimuth_targets, quantize_mlp
from tragus_training.learning.own_voice.labels import WINDOW_BLOCK_COUNT, MaskWindow

_BATCH_SIZE = 8
_EPOCH_COUNT = 6
_Q14_SCALE = 2.0**-14
_INITIAL_OUTPUT_BIASES = [[-3.0], [-1.0], [-1.0]]
_TRAINING_SRP_SCALE = 3.0  # logits per unit of SRP; it sets how much of its range the mask uses

# The weight of each frame of a window in the device's leaky integrator.
_FRAME_AGES_BLOCKS = np.arange(WINDOW_BLOCK_COUNT)[::-1].repeat(FRAMES_PER_BLOCK)
_FRAME_DECAYS = ((1 - 2.0**-SRP_DECAY_SHIFT) ** _FRAME_AGES_BLOCKS).astype(np.float32)


class _DoubleTalkSrp(keras.Model):
    """The device's SRP map at the end of a window, as a logit for each direction."""

    def __init__(self) -> None:
        super().__init__(name="double_talk_srp")
        self.hidden_kernel = self.add_weight((HIDDEN_UNIT_COUNT, MASK_FEATURE_COUNT), "glorot_uniform")
        self.hidden_biases = self.add_weight((HIDDEN_UNIT_COUNT, 1), "zeros")
        self.output_kernel = self.add_weight((OUTPUT_COUNT, HIDDEN_UNIT_COUNT), "glorot_uniform")
        self.output_biases = self.add_weight((OUTPUT_COUNT, 1), keras.initializers.Constant(_INITIAL_OUTPUT_BIASES))

    def call(self, inputs: list[Tensor]) -> Tensor:
        """Map the array fields of a batch of MaskWindow to (windows, directions) logits."""
        # With all of the batch's time-frequency bins in one row, a CPU trains several times faster.
        features = (
            ops.cast(ops.reshape(ops.swapaxes(inputs[0], 0, 1), (MASK_FEATURE_COUNT, -1)), "float32") * FEATURE_SCALE
        )
        covariance, own_voice, diffuse, steering = (ops.cast(q14, "float32") * _Q14_SCALE for q14 in inputs[1:])
        activations = ops.relu(ops.matmul(self.hidden_kernel, features) + self.hidden_biases)
        outputs = ops.sigmoid(ops.matmul(self.output_kernel, activations) + self.output_biases)
        outputs = ops.reshape(outputs, (OUTPUT_COUNT, -1, 1, len(_FRAME_DECAYS), BIN_COUNT))

        mask = outputs[MASK] * _FRAME_DECAYS[:, None]  # (windows, 1, frames, bins)
        own_voice_term = ops.sum(mask * outputs[OWN_FRACTION], axis=2) * own_voice
        diffuse_term = ops.sum(mask * outputs[DIFFUSE_FRACTION], axis=2) * diffuse
        residual = ops.sum(mask * covariance, axis=2) - own_voice_term - diffuse_term  # (windows, components, bins)
        return _TRAINING_SRP_SCALE * ops.einsum("wck,wdck->wd", residual, steering)


def train_mask_estimator(windows: Sequence[MaskWindow], seed: int) -> np.ndarray:
    """Return the mask estimator's record of the own-voice weights."""
    rng = np.random.default_rng(seed)
    step_count = _EPOCH_COUNT * len(windows) // _BATCH_SIZE + 1

    def sample_batch() -> tuple[tuple[np.ndarray, ...], np.ndarray]:
        batch = [windows[index] for index in rng.integers(len(windows), size=_BATCH_SIZE)]
        *inputs, lateral_deg = map(np.array, zip(*batch, strict=True))
        return tuple(inputs), make_azimuth_targets(SRP_AZIMUTHS_DEG, lateral_deg)

    keras.utils.set_random_seed(seed)
    network = _DoubleTalkSrp()
    learning_rate = keras.optimizers.schedules.CosineDecay(0.01, step_count)
    optimizer = keras.optimizers.AdamW(learning_rate, weight_decay=0.01, beta_2=0.99, clipnorm=1)
    network.compile(optimizer, keras.losses.CategoricalCrossentropy(from_logits=True), jit_compile=True)
    network.fit((sample_batch() for _ in range(step_count)), steps_per_epoch=step_count, shuffle=False, verbose=2)

    hidden, hidden_biases, output, output_biases = network.get_weights()
    headroom = 64 * (MASK_FEATURE_COUNT + 1)
    record = np.zeros((), MASK_WEIGHTS)
    record["hidden"], record["output"] = quantize_mlp(hidden, hidden_biases, output, output_biases, headroom)
    return record


def fit_srp_scale(srp_maps_q11: np.ndarray, lateral_deg: np.ndarray) -> float:
    """Find the factor from (blocks, directions) SRP maps of whole scenes to logits with the least cross entropy."""
    scales = np.geomspace(0.1, 1.5, 30) * _TRAINING_SRP_SCALE / 2**SRP_BITS
    relative_srp = (srp_maps_q11 - srp_maps_q11.max(axis=1, keepdims=True)).astype(np.float32)
    target_srp = (relative_srp * make_azimuth_targets(SRP_AZIMUTHS_DEG, lateral_deg)).sum(axis=1).mean()
    losses = [np.log(np.exp(scale * relative_srp).sum(axis=1)).mean() - scale * target_srp for scale in scales]
    return float(scales[np.argmin(losses)])
