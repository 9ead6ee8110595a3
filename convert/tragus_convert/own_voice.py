"""Own-voice detection for firmware: its tables and weights, and golden vectors to test a port with."""

import numpy as np
import soundfile

from tragus.audio.samples import clip_to_q31
from tragus.demo import RECORDING
from tragus.dsp.covariance import IMAGINARY, LEFT, REAL, RIGHT
from tragus.dsp.spectral_stage import SpectralStage
from tragus.framing import BIN_COUNT, BIN_HZ, BLOCK_SIZE, SAMPLE_RATE
from tragus.models.tflite import ModelInfo
from tragus.own_voice.activity import BAND_EDGES
from tragus.own_voice.detection import OwnVoiceDetector
from tragus.own_voice.double_talk import SRP_AZIMUTHS_DEG
from tragus.own_voice.estimator import DOUBLE_TALK_OFF, DOUBLE_TALK_ON
from tragus.own_voice.profile import OwnVoice
from tragus.own_voice.tables import make_voice_tables
from tragus.own_voice.templates import make_templates
from tragus.own_voice.weights import load_bundled_weights
from tragus_convert.c_source import Constants

_C_NETWORK_NAMES = {"activity": "presence", "mask": "weigher", "double_talk": "partner"}

_PROBE_BLOCK_INDEX = 36  # the block whose intermediate values are exported too
_EXTERNAL_TALKER_DEG = -45
_EXTERNAL_TALKER_GAIN = 0.5
_NOISE_RMS = 3e-4

# Blocks of the demo recording, and the block of the golden samples at which each excerpt begins.
_OWN_BLOCKS = slice(24, 64)
_OWN_START = 4
_EXTERNAL_BLOCKS = slice(72, 92)
_EXTERNAL_START = 24
_FULL_SCALE_BLOCKS = slice(30, 36)
_FULL_SCALE_START = 66
_BLOCK_COUNT = 72


def make_example_voice(info: ModelInfo) -> OwnVoice:
    """Return a loudspeaker that reaches the left microphone 1 dB louder and 10 microseconds earlier."""
    return OwnVoice(
        device=info.geometry.description,
        widest_delay_us=float(info.max_tdoa_s * 1e6),
        null_depth_db=20.0,
        level_differences_db=(-1.0,) * BIN_COUNT,
        phases_deg=tuple((-360 * BIN_HZ * 10e-6).tolist()),
    )


def collect_own_voice_constants(info: ModelInfo, voice: OwnVoice) -> Constants:
    """Return the tables of `voice` on this device, and the weights, which are the same for every device."""
    tables = make_voice_tables(voice, info)[0]
    weights = load_bundled_weights()[0]
    constants = {
        "band_edges": BAND_EDGES,
        "sharpness": float(weights["sharpness"]),
        "partner_on": DOUBLE_TALK_ON,
        "partner_off": DOUBLE_TALK_OFF,
        "null": tables["null"],
        "voice_cells": tables["voice_covariance"],
        "diffuse_cells": tables["diffuse_covariance"],
        "beams": tables["beams"],
        "diffuse_depth": tables["diffuse_depth"],
        "enrolled_depth": int(tables["enrolled_depth"]),
        "size": int(tables["log_aperture"]),
    }
    for network_name, c_name in _C_NETWORK_NAMES.items():
        network = weights[network_name]
        constants |= {f"{c_name}_{name}": network[name] for name in network.dtype.names}
    return {f"own_{name}": values for name, values in constants.items()}


def compute_own_voice_vectors(info: ModelInfo, voice: OwnVoice) -> Constants:
    """Return golden vectors for the own voice alone, barge-in, silence, and the own voice at full scale."""
    samples = _render_samples(info, voice)
    detector = OwnVoiceDetector(make_voice_tables(voice, info), load_bundled_weights())
    logits = []
    states = []
    for spectrum in SpectralStage().iterate_spectra(samples):
        logits.append(detector.process_pair(spectrum.pairs[0]))
        states.append(detector.state.copy())
    vectors: dict[str, np.ndarray | float] = {
        "updates": len(logits),
        "samples": samples,
        "logits": np.array(logits, np.int32),
        "cues": np.array([state["features"] for state in states]),
        "evidence": np.array([state["srp_map"] for state in states]),
        "probe": _PROBE_BLOCK_INDEX,
        "cell_cues": states[_PROBE_BLOCK_INDEX]["mask"]["features"],
        "view": states[_PROBE_BLOCK_INDEX]["external_covariance"],
    }
    return {f"golden_own_{name}": values for name, values in vectors.items()}


def _render_samples(info: ModelInfo, voice: OwnVoice) -> np.ndarray:
    speech = soundfile.read(RECORDING)[0][:, LEFT]
    blocks = speech[: len(speech) // BLOCK_SIZE * BLOCK_SIZE].reshape(-1, BLOCK_SIZE)
    external_covariance = make_templates(info, 0.0)[:, np.abs(SRP_AZIMUTHS_DEG - _EXTERNAL_TALKER_DEG).argmin()]
    audio = _spatialize_blocks(blocks[_OWN_BLOCKS], _OWN_START, voice.covariance)
    audio += _EXTERNAL_TALKER_GAIN * _spatialize_blocks(blocks[_EXTERNAL_BLOCKS], _EXTERNAL_START, external_covariance)
    audio += np.random.default_rng(0).normal(0, _NOISE_RMS, audio.shape)
    loud = _spatialize_blocks(blocks[_FULL_SCALE_BLOCKS], _FULL_SCALE_START, voice.covariance)
    audio += loud / np.abs(loud).max()
    return clip_to_q31(audio)


def _spatialize_blocks(blocks: np.ndarray, start_index: int, covariance: np.ndarray) -> np.ndarray:
    """Return (samples, 2) in which mono `blocks` begin at `start_index`, from a source with this `covariance`."""
    dry = np.zeros((_BLOCK_COUNT, BLOCK_SIZE))
    dry[start_index : start_index + len(blocks)] = blocks
    phases = np.arctan2(covariance[IMAGINARY], covariance[REAL])
    responses = np.sqrt(covariance[LEFT]), np.sqrt(covariance[RIGHT]) * np.exp(1j * phases)
    frequencies_hz = np.fft.rfftfreq(dry.size, 1 / SAMPLE_RATE)
    spectra = [np.fft.rfft(dry.ravel()) * np.interp(frequencies_hz, BIN_HZ, response) for response in responses]
    return np.fft.irfft(spectra).T
