"""Trains the beamformer's mask estimator on simulated rooms, and replaces the bundled weights.

    python tools/steered_audio/train_mask.py DATA

DATA has speech/train/TALKER/*, noise/train/*, sounds/train/CLASS/* and heads/cipic/*.sofa. The mask decides what the
beamformer learns, which in turn changes the mask's features. So each round runs the beamformer with the previous
round's weights, starting from the bundled ones, and fits the network to what it saw.
"""

import argparse
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scenes import (
    Device,
    add_diffuse_noise,
    add_source,
    make_circle_mm,
    read_sound,
    record_audio,
    simulate_array,
    simulate_response,
)
from scipy import fft
from scipy.linalg import solve_toeplitz
from scipy.ndimage import uniform_filter1d
from scipy.signal import ShortTimeFFT, oaconvolve

from tragus import Estimate, Localizer
from tragus._support.files import replace_atomically
from tragus.audio.samples import convert_audio
from tragus.beamforming.beamformer import Beamformer
from tragus.beamforming.mask import MASK_WEIGHTS, WEIGHTS_PATH
from tragus.beamforming.spectra import BIN_COUNT, FRAME_SIZE, HOP_SIZE
from tragus.beamforming.transform import make_transform_tables
from tragus.dsp.spectral_stage import SpectralStage
from tragus.framing import BLOCK_SIZE, SAMPLE_RATE
from tragus.geometry import fold_deg
from tragus.models.loading import AnyModel
from tragus_training.acoustics.array_response import ArrayResponse, simulate_rigid_sphere
from tragus_training.acoustics.hrirs import read_sofa
from tragus_training.acoustics.room import Room

_CONDITIONS = ("machine", "television", "diffuse", "second talker", "bursts", "diffuse", "quiet")
_SCENE_SIZE = 288 * BLOCK_SIZE
_MIN_SEPARATION_DEG = 30.0
_FILTER_TAP_COUNT = 512  # as in BSS Eval: the first 32 ms of the room's response belong to the target
_BINS_PER_SCENE = 8_000
_ONSET_FRAME_COUNT = 10
_ONSET_WEIGHT = 3.0  # the start of a turn is often the wake word
_PAUSE_WEIGHT = 0.3
_STEP_COUNT = 12_000
_BATCH_SIZE = 512
_LEARNING_RATE = 0.015


@dataclass(frozen=True)
class Scene:
    model: AnyModel
    samples: np.ndarray  # Q31 (samples, channels)
    turns: list[tuple[int, np.ndarray]]  # the first sample, and the dry speech
    estimates: list[Estimate]
    lock_block_index: int


def draw_device(data: Path, rng: np.random.Generator) -> Device:
    kind = rng.choice(["array", "pair", "sphere", "head", "hearing aids"], p=[0.36, 0.24, 0.16, 0.14, 0.1])
    gain_error_db = rng.choice([0.3, 1.0, 2.0])
    if kind == "array":
        count = rng.choice([3, 4, 4, 4, 6, 8])
        return simulate_array(make_circle_mm(rng.uniform(30, 60), count, rng.uniform(0, 90)), gain_error_db, rng)
    if kind == "pair":
        spacing_mm = float(rng.choice([30, 45, 58, 65, 90, 150]))
        return Device(
            simulate_array(make_circle_mm(spacing_mm / 2, 2, 90), gain_error_db, rng).response, {"pair_mm": spacing_mm}
        )
    if kind == "head":
        path = rng.choice(sorted(data.glob("heads/cipic/*.sofa")))
        return Device(read_sofa(path).to_array_response(), {"model": "head"})
    diameter_mm = rng.uniform(80, 220) if kind == "sphere" else rng.uniform(150, 180)
    if kind == "sphere":
        return Device(simulate_rigid_sphere(diameter_mm / 1e3), {"sphere_mm": diameter_mm})
    rear_mm = rng.uniform(10, 20)
    ports_deg = rng.uniform(90, 100) + np.array([0, np.degrees(2 * rear_mm / diameter_mm)])
    responses = [simulate_rigid_sphere(diameter_mm / 1e3, port_deg, 10.0).responses for port_deg in ports_deg]
    return Device(ArrayResponse("aids", np.concatenate(responses, axis=2)), {"model": "head", "rear_mm": rear_mm})


def draw_sound(paths: list[Path], size: int, rng: np.random.Generator) -> np.ndarray:
    sound = np.concatenate([read_sound(path) for path in rng.choice(paths, min(len(paths), 3), replace=False)])
    ramp = np.minimum(np.arange(size) / 200, 1)
    return (np.resize(np.roll(sound, rng.integers(len(sound))), size) * ramp * ramp[::-1]).astype(np.float32)


def simulate_scene(data: Path, index: int) -> Scene:
    rng = np.random.default_rng([1, index])
    condition = _CONDITIONS[index % len(_CONDITIONS)]
    device = draw_device(data, rng)
    room = Room(device.response, rng.uniform(0.1, 0.75), rng)
    is_array = "mics_mm" in device.options
    max_azimuth_deg = 180 if is_array or "rear_mm" in device.options else 90
    interferer_deg = rng.uniform(-max_azimuth_deg, max_azimuth_deg)
    talkers = sorted(data.glob("speech/train/*"))

    def draw_speech(size: int) -> np.ndarray:
        return draw_sound(sorted(rng.choice(talkers).iterdir()), size, rng)

    def draw_noise() -> np.ndarray:
        if rng.random() < 0.2:
            return draw_sound(sorted(rng.choice(sorted(data.glob("sounds/train/*"))).iterdir()), _SCENE_SIZE, rng)
        paths = sorted(data.glob("noise/train/*"))
        sizes = np.array([path.stat().st_size for path in paths])
        return draw_sound([rng.choice(paths, p=sizes / sizes.sum())], _SCENE_SIZE, rng)

    audio = np.zeros((device.response.responses.shape[2], _SCENE_SIZE), np.float32)
    interferer_response = simulate_response(room, interferer_deg, rng.uniform(-10, 25), rng.uniform(0.7, 3))
    turns: list[tuple[int, np.ndarray]] = []
    start = int(rng.uniform(0.1, 3.5) * SAMPLE_RATE)
    while start < _SCENE_SIZE - 2 * SAMPLE_RATE:
        if not turns or (condition != "second talker" and rng.random() < 0.7):
            candidates_deg = rng.uniform(-max_azimuth_deg, max_azimuth_deg, 100)
            azimuth_deg = candidates_deg[
                np.argmax(np.abs(fold_deg(candidates_deg) - fold_deg(interferer_deg)) > _MIN_SEPARATION_DEG)
            ]
            response = simulate_response(
                room, azimuth_deg, rng.triangular(0, 0, 65 if is_array else 30), rng.uniform(0.6, 2.8)
            )
        dry = draw_speech(min(int(rng.uniform(1.5, 5) * SAMPLE_RATE), _SCENE_SIZE - start - FRAME_SIZE))
        add_source(audio, dry, response, start, rng.uniform(-3, 3))
        turns.append((start, dry))
        pause_size = int(rng.uniform(0.4, 3) * SAMPLE_RATE)
        start += len(dry) + pause_size
        if condition == "bursts" and start < _SCENE_SIZE:  # as when a robot answers
            add_source(audio, draw_speech(pause_size), interferer_response, start - pause_size, rng.uniform(0, 12))

    noise_db = rng.uniform(-14, 6)
    diffuse_db = {"diffuse": noise_db, "quiet": rng.uniform(-40, -15)}.get(condition, rng.uniform(-30, -12))
    add_diffuse_noise(audio, draw_noise(), room, diffuse_db)
    lock_block_index = (turns[0][0] + SAMPLE_RATE) // BLOCK_SIZE if condition == "second talker" else _SCENE_SIZE
    if condition == "machine":
        add_source(audio, draw_noise(), interferer_response, 0, noise_db)
    elif condition in ("television", "second talker"):
        start = 0 if condition == "television" else lock_block_index * BLOCK_SIZE
        programme = np.concatenate([draw_speech((_SCENE_SIZE - start) // 2) for _ in range(2)])
        add_source(audio, programme, interferer_response, start, noise_db)

    ignored = [(interferer_deg - 20, interferer_deg + 20)] if condition in ("television", "bursts") else []
    localizer = Localizer(**device.options, ignore=ignored)
    samples = convert_audio(record_audio(audio, rng), len(audio))
    estimates = localizer.process(samples[: lock_block_index * BLOCK_SIZE])
    if condition == "second talker":
        localizer.lock(azimuth_deg)
        estimates += localizer.process(samples[lock_block_index * BLOCK_SIZE :])
    return Scene(localizer.model, samples, turns, estimates, lock_block_index)


def project_on_speech(signal: np.ndarray, dry: np.ndarray) -> np.ndarray:
    """Return the part of `signal` that a short filter makes from `dry`, which is as long."""
    size = fft.next_fast_len(len(dry) + _FILTER_TAP_COUNT, real=True)
    spectra = fft.rfft(np.array([dry, signal], float), size)
    autocorrelation, correlation = fft.irfft(spectra * spectra[0].conj(), size)[:, :_FILTER_TAP_COUNT]
    autocorrelation[0] *= 1 + 1e-5
    return oaconvolve(dry, solve_toeplitz(autocorrelation, correlation))[: len(dry)]


def sample_bins(scene: Scene, weights: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Return the features and phase-sensitive masks of bins that are drawn in proportion to their importance."""
    beamformer = Beamformer(scene.model, mask_weights=weights)
    spectra = SpectralStage(scene.model.channel_count).iterate_spectra(scene.samples)
    states = np.zeros(len(scene.estimates), [(name, beamformer.state.dtype[name]) for name in ("beams", "features")])
    for index, (spectrum, estimate) in enumerate(zip(spectra, scene.estimates, strict=True)):
        is_locked = index >= scene.lock_block_index
        beamformer.process_block(
            spectrum, estimate, estimate.state, is_locked, has_ignored_speech=bool(estimate.ignored)
        )
        states[index] = beamformer.state["beams"][0], beamformer.state["features"][0]
    parts = states["beams"].reshape(-1, 2, BIN_COUNT)
    beam = parts[:, 0] + 1j * parts[:, 1]  # (frames, bins)

    stft = ShortTimeFFT(make_transform_tables()["window"][0], HOP_SIZE, SAMPLE_RATE, phase_shift=None)
    signal = stft.istft(np.pad(beam.T, ((0, 1), (0, 1))), k1=_SCENE_SIZE)
    target = np.zeros_like(signal)
    frame_weights = np.full(len(beam), _PAUSE_WEIGHT)
    for start, dry in scene.turns:
        target[start : start + len(dry)] = project_on_speech(signal[start : start + len(dry)], dry)
        frame_weights[start // HOP_SIZE : (start + len(dry)) // HOP_SIZE + 1] = 1
        frame_weights[start // HOP_SIZE :][:_ONSET_FRAME_COUNT] = _ONSET_WEIGHT
    powers = np.abs(beam) ** 2 + 1
    masks = (stft.stft(target).T[: len(beam), :BIN_COUNT] * beam.conj()).real / powers

    # Plain squared error would ignore soft sounds and high frequencies, which a recognizer needs.
    speech_spectrum = uniform_filter1d(powers[frame_weights >= 1].mean(axis=0, dtype=float), 9)
    importance = frame_weights[:, None] * powers**0.7 / speech_spectrum**0.4
    drawn = rng.choice(importance.size, _BINS_PER_SCENE, p=importance.ravel() / importance.sum())
    frames, bins = np.unravel_index(drawn, importance.shape)
    blocks, offsets = np.unravel_index(frames, states["beams"].shape[:2])
    return states["features"][blocks, offsets, :, bins], masks[frames, bins].clip(-0.2, 1.2).astype(np.float32)


def fit_network(weights: np.ndarray, features: np.ndarray, masks: np.ndarray, rng: np.random.Generator) -> None:
    """Minimize the squared error of the MASK_WEIGHTS `weights` in place, with Adam."""
    gradients = np.zeros(1, MASK_WEIGHTS)
    network = weights[0]
    flat_weights = weights.view(np.float32)
    flat_gradients = gradients.view(np.float32)
    momentum = np.zeros_like(flat_weights)
    variance = np.zeros_like(flat_weights)
    for step in range(_STEP_COUNT):
        batch = rng.integers(len(masks), size=_BATCH_SIZE)
        inputs = features[batch]
        hidden = np.maximum(inputs @ network["hidden_weights"].T + network["hidden_biases"], 0)
        logits = hidden @ network["output_weights"] + network["output_bias"]
        scales = 1 / np.sqrt(1 + logits**2)
        logit_gradients = (0.5 + 0.5 * logits * scales - masks[batch]) * scales**3
        hidden_gradients = (hidden > 0) * np.outer(logit_gradients, network["output_weights"])
        gradients["hidden_weights"] = hidden_gradients.T @ inputs
        gradients["hidden_biases"] = hidden_gradients.sum(axis=0)
        gradients["output_weights"] = logit_gradients @ hidden
        gradients["output_bias"] = logit_gradients.sum()
        momentum += 0.1 * (flat_gradients - momentum)
        variance += 0.01 * (flat_gradients**2 - variance)
        rate = _LEARNING_RATE * min(step / 100, 1 - step / _STEP_COUNT)
        flat_weights -= rate * momentum / (np.sqrt(variance) + 1e-6)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--scenes", type=int, default=175)
    parser.add_argument("--rounds", type=int, default=2)
    arguments = parser.parse_args()

    scenes = [simulate_scene(arguments.data, index) for index in range(arguments.scenes)]
    rng = np.random.default_rng(0)
    weights = np.load(WEIGHTS_PATH)
    for _ in range(arguments.rounds):
        features, masks = zip(*(sample_bins(scene, weights, rng) for scene in scenes), strict=True)
        fit_network(weights, np.concatenate(features), np.concatenate(masks), rng)
    with replace_atomically(WEIGHTS_PATH) as path, path.open("wb") as file:
        np.save(file, weights)


if __name__ == "__main__":
    main()
