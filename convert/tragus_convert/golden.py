"""Golden vectors: inputs from silence to full scale, and the outputs that a port must give for them."""

from itertools import islice

import numpy as np
import soundfile
import soxr

from tragus.audio.decimator import DECIMATION_FACTOR, HISTORY_SIZE, Decimator
from tragus.demo import RECORDING
from tragus.estimators.compact import Decoder
from tragus.features.front_end import FrontEnd
from tragus.features.settings import Features
from tragus.framing import BLOCK_SIZE, SAMPLE_RATE
from tragus.models.runner import Network
from tragus.models.tflite import Model
from tragus_convert.c_source import Constants

_PROBE_BLOCK_INDEX = 56  # the block whose intermediate values are exported too
_TALKER_DEG = 30
_DECIMATOR_SAMPLE_COUNT = 192


def compute_golden_vectors(model: Model) -> Constants:
    """Return every stage's input and output, from samples to talkers."""
    settings = model.info.front_end
    samples = _render_samples(model)
    features = FrontEnd(settings).process(samples)
    vectors: dict[str, np.ndarray | float] = {
        "updates": len(features.ccf),
        "samples": samples,
        **features._asdict(),
        "answer": Network(model).run_sequence_int8(features),
        **_compute_decimator_vectors(samples[_PROBE_BLOCK_INDEX * BLOCK_SIZE :][:_DECIMATOR_SAMPLE_COUNT]),
    }
    if settings.mask_weights:
        mask_inputs = FrontEnd(settings).iterate_mask_features(samples)
        vectors["probe"] = _PROBE_BLOCK_INDEX
        vectors["units"], vectors["cues"] = next(islice(mask_inputs, _PROBE_BLOCK_INDEX, None))
    if model.info.kind == "compact":
        vectors["talker"], vectors["second_talker"] = _decode_talkers(model, features)
    return {f"golden_{name}": values for name, values in vectors.items()}


def _compute_decimator_vectors(speech: np.ndarray) -> Constants:
    """Decimate speech at 48 kHz, and then a square wave whose overshoot must saturate."""
    upsampled = soxr.resample(speech, SAMPLE_RATE, DECIMATION_FACTOR * SAMPLE_RATE)
    samples = np.concatenate([upsampled, _make_square_wave(_DECIMATOR_SAMPLE_COUNT)])
    output = Decimator(len(samples) // DECIMATION_FACTOR).decimate_block(samples)
    return {"decimator_in": samples.T, "decimator_out": output[HISTORY_SIZE // DECIMATION_FACTOR :]}


def _render_samples(model: Model) -> np.ndarray:
    """Return digital silence, one talker with a TDOA that suits the device, two talkers at once, and full scale."""
    demo = soundfile.read(RECORDING, dtype="int32")[0]

    def get_blocks(first_index: int, count: int) -> np.ndarray:
        return demo[first_index * BLOCK_SIZE :][: count * BLOCK_SIZE]

    lag_samples = round(model.info.max_tdoa_s * SAMPLE_RATE * np.sin(np.radians(_TALKER_DEG)))
    talker_and_fan = np.concatenate([get_blocks(10, 30), get_blocks(0, 16)])[:, 0]
    left_talker = _spatialize_source(get_blocks(40, 16)[:, 0], lag_samples)
    right_talker = _spatialize_source(get_blocks(76, 16)[:, 1], -lag_samples)
    silence = np.zeros((BLOCK_SIZE, 2), np.int32)
    one_talker = _spatialize_source(talker_and_fan, lag_samples)
    return np.concatenate([silence, one_talker, left_talker // 2 + right_talker // 2, _make_square_wave(BLOCK_SIZE)])


def _spatialize_source(source: np.ndarray, lag_samples: int) -> np.ndarray:
    return np.stack([source, np.roll(source, lag_samples)], axis=1)


def _make_square_wave(sample_count: int) -> np.ndarray:
    is_high = (np.arange(sample_count)[:, None] + (0, 3)) // 40 % 2
    return np.where(is_high, 2**31 - 1, -(2**31)).astype(np.int32)


def _decode_talkers(model: Model, features: Features) -> np.ndarray:
    """Return (2, blocks, 3) for the main and the second talker: 1, the untracked angle and the confidence; or zeros."""
    decoder = Decoder(model.info)
    outputs = Network(model).run_sequence(features)
    talkers = np.zeros((2, len(outputs), 3), np.float32)
    for index, output in enumerate(outputs):
        observation = decoder.decode_output(output, (index + 1) * model.info.front_end.block_s)
        for rank, candidate in enumerate(observation.candidates):
            talkers[rank, index] = 1, candidate.azimuth_deg, candidate.confidence
    return talkers
