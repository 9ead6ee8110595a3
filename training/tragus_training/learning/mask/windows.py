"""The mask estimator's training data: 320 ms windows of one talker, and the template of each azimuth."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy import fft
from tqdm import tqdm

from tragus.audio.samples import to_q31
from tragus.features.front_end import FrontEnd
from tragus.features.settings import MASK_FEATURE_COUNT, FrontEndSettings
from tragus.framing import BIN_COUNT, BLOCK_SIZE, FRAME_SIZE, HOP_SIZE
from tragus_training._support.parallel import map_in_parallel
from tragus_training.acoustics.array_response import ArrayResponse
from tragus_training.scenes.generator import SceneGenerator
from tragus_training.scenes.truth import compute_truth

TEMPLATE_AZIMUTHS_DEG = np.arange(-90, 91, 2)
_WINDOW_BLOCK_COUNT = 5
_WINDOW_FRAME_COUNT = _WINDOW_BLOCK_COUNT * BLOCK_SIZE // HOP_SIZE
_MID_TURN_PROBABILITY = 0.03  # that a block after a speaker turn's first window ends another

# The templates are the nominal array response, so the scenes have no mounting effects or manufacturing errors.
_NOMINAL_CONDITIONS: dict[str, Any] = {
    "kinds": {"conversation": 1},
    "scene_s": 8,
    "off_plane": 0,
    "near_surface": 0,
    "real_boards": 0,
}
WINDOW_DTYPE = np.dtype(
    [
        ("features", np.int8, (_WINDOW_FRAME_COUNT, BIN_COUNT, MASK_FEATURE_COUNT)),
        ("spatial_cues", np.int8, (_WINDOW_FRAME_COUNT, 3, BIN_COUNT)),
        ("response_index", np.int32),  # among the scene generator's array responses
        ("azimuth_deg", np.float32),
    ]
)


def write_windows(path: Path, generator: SceneGenerator, scene_count: int, seed: int) -> None:
    """Write the WINDOW_DTYPE records of `scene_count` scenes to `path`."""
    generator = replace(generator, conditions=replace(generator.conditions, **_NOMINAL_CONDITIONS))
    seeds = ((seed, 4, index) for index in range(scene_count))
    with path.open("wb") as file:
        scene_windows = map_in_parallel(partial(_extract_windows, generator), seeds)
        for windows in tqdm(scene_windows, "mask estimator", scene_count, unit="scene"):
            windows.tofile(file)


def make_templates(response: ArrayResponse) -> np.ndarray:
    """Return the (azimuths, 3, bins) spatial cues of an anechoic source at each of TEMPLATE_AZIMUTHS_DEG."""
    left, right = fft.rfft(response.responses[TEMPLATE_AZIMUTHS_DEG + 90, 0], FRAME_SIZE)[..., :BIN_COUNT].swapaxes(
        0, 1
    )
    left_power = np.square(np.abs(left))
    right_power = np.square(np.abs(right))
    cross_spectrum = right * left.conj()
    covariance = np.array([left_power, right_power, cross_spectrum.real, cross_spectrum.imag])
    return _compute_spatial_cues(*covariance / (left_power + right_power + 1e-12))


def _extract_windows(generator: SceneGenerator, seed: tuple[int, ...]) -> np.ndarray:
    """Render one scene, and return the first window of each speaker turn and a random few of the later ones."""
    scene = generator.generate_scene(seed)
    truth = compute_truth(scene, BLOCK_SIZE)
    turn_s = truth["turn_s"][:, 0]
    is_window_end = (truth["activity"][:, 0] >= 0.5) & (turn_s > 0.28) & (truth["silent_s"][:, 1] > 0.3)
    is_window_end &= (turn_s < 0.345) | (np.random.default_rng(seed).random(len(truth)) < _MID_TURN_PROBABILITY)

    windows = np.zeros(is_window_end.sum(), WINDOW_DTYPE)
    windows["response_index"] = generator.array_responses.index(scene.array_response)
    windows["azimuth_deg"] = truth["azimuth_deg"][is_window_end, 0]
    blocks = list(FrontEnd(FrontEndSettings()).iterate_mask_features(to_q31(scene.audio)))
    for window, stop in zip(windows, np.flatnonzero(is_window_end) + 1, strict=True):
        covariance_q14, features = map(np.concatenate, zip(*blocks[stop - _WINDOW_BLOCK_COUNT : stop], strict=True))
        spatial_cues = _compute_spatial_cues(*(covariance_q14 / 2**14).swapaxes(0, 1))
        window["features"] = features.swapaxes(1, 2)
        window["spatial_cues"] = (127 * spatial_cues).clip(-127, 127).round()
    return windows


def _compute_spatial_cues(left: np.ndarray, right: np.ndarray, real: np.ndarray, imaginary: np.ndarray) -> np.ndarray:
    """Convert a normalized covariance to a level difference and a phasor, whitened as the CCF is, on axis 1."""
    scale = 1 / (np.hypot(real, imaginary) + 0.05)
    return np.stack([left - right, real * scale, imaginary * scale], axis=1)
