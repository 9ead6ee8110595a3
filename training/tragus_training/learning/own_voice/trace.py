"""The intermediate values of the device's own-voice detector. Training reads its state and tables only here."""

from typing import NamedTuple

import numpy as np

from tragus.audio.samples import to_q31
from tragus.dsp.spectral_stage import SpectralStage
from tragus.framing import BLOCK_SIZE
from tragus.own_voice.detection import HANGOVER_BLOCK_COUNT, OwnVoiceDetector
from tragus.own_voice.tables import make_voice_tables
from tragus_training.learning.own_voice.examples import OwnVoiceExample


class DetectorTrace(NamedTuple):
    """The values after each block, on axis 0. The last three are stale where `is_hangover` is false."""

    is_own_voice: np.ndarray
    is_hangover: np.ndarray  # the double-talk stages ran
    features: np.ndarray  # the activity detector's, and then the double-talk detector's own
    bin_features: np.ndarray  # (blocks, frames, features, bins)
    covariance_q14: np.ndarray  # (blocks, frames, components, bins), normalized by its trace
    srp_map_q11: np.ndarray  # (blocks, directions)


def record_detector_trace(example: OwnVoiceExample, weights: np.ndarray) -> DetectorTrace:
    """Run the device's integer detector over the example's audio, with an array of one OWN_VOICE_WEIGHTS record."""
    detector = OwnVoiceDetector(make_voice_tables(example.voice, example.model.info), weights)
    samples = to_q31(example.scene.audio)
    states = np.zeros(len(samples) // BLOCK_SIZE, detector.state.dtype)
    for block_index, spectrum in enumerate(SpectralStage().iterate_spectra(samples)):
        detector.process_pair(spectrum.pairs[0])
        states[block_index] = detector.state
    return DetectorTrace(
        is_own_voice=states["hangover"] == HANGOVER_BLOCK_COUNT,
        is_hangover=states["hangover"] > 0,
        features=states["features"].astype(np.int8),
        bin_features=states["mask"]["features"],
        covariance_q14=states["mask"]["normalized_q14"],
        srp_map_q11=states["srp_map"].copy(),  # callers keep it, and a view would keep every state
    )


def make_spatial_tables(example: OwnVoiceExample) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the Q14 own-voice covariance, diffuse-field covariance and steering table that the detector uses."""
    tables = make_voice_tables(example.voice, example.model.info)[0]
    return tables["voice_covariance"], tables["diffuse_covariance"], tables["beams"]
