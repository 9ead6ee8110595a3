"""Score `tragus fit --sofa` on heads that no bundled model trained on. docs/results.md has the results and the data."""

import argparse
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from scipy.signal import resample_poly

from tragus.cli import main as run_command
from tragus.framing import HOP_SIZE, SAMPLE_RATE
from tragus.models.tflite import load_model
from tragus_training.acoustics.array_response import compute_lateral_deg
from tragus_training.acoustics.hrirs import read_sofa
from tragus_training.data.corpus import AUDIO_SUFFIXES, find_files, read_source_signals
from tragus_training.evaluation.evaluate import LocalizerConfig, score_trial, tune_baselines
from tragus_training.evaluation.trials import Trial, make_simulated_splits, make_synthetic_generator
from tragus_training.scenes.renderer import SceneRenderer, spatialize_loop
from tragus_training.scenes.scene import Scene
from tragus_training.sounds.primitives import apply_fades

SOFA_NAMES = ("ku100_1.5m", "hearing_aid_on_human")
TURN_COUNT = 100
TURN_SAMPLES = 84 * HOP_SIZE
GAP_SAMPLES = 8 * HOP_SIZE
LEAD_SAMPLES = 128 * HOP_SIZE
BABBLE_DIRECTION_COUNT = 24
SPEECH_RMS = 0.03
SENSOR_NOISE_RMS = 1e-4


def render_conversation(sofa_path: Path, speech: Sequence[np.ndarray], babble: np.ndarray) -> Scene:
    """Render anechoic speaker turns in babble at 0 dB, from measured frontal directions off the 5-degree grid."""
    rng = np.random.default_rng(0)
    measurement = read_sofa(sofa_path)
    is_frontal = (np.abs(measurement.directions[:, 2]) < 0.01) & (measurement.directions[:, 0] > -1e-6)
    hrirs = resample_poly(measurement.responses[is_frontal], SAMPLE_RATE, int(measurement.sample_rate), axis=-1)
    azimuths_deg = compute_lateral_deg(measurement.directions[is_frontal]).round(2)

    renderer = SceneRenderer(2, LEAD_SAMPLES + TURN_COUNT * (TURN_SAMPLES + GAP_SAMPLES))
    direction_indices = np.resize(rng.permutation(np.flatnonzero(azimuths_deg % 5)), TURN_COUNT)
    for turn_index, direction_index in enumerate(direction_indices):
        start_sample = LEAD_SAMPLES + turn_index * (TURN_SAMPLES + GAP_SAMPLES)
        dry = sample_excerpt(speech, rng)
        renderer.add_talker(dry, hrirs[direction_index], start_sample, azimuths_deg[direction_index])

    babble_hrirs = hrirs[:: max(len(hrirs) // BABBLE_DIRECTION_COUNT, 1)]
    shifts = rng.permutation(len(babble_hrirs)) * (len(babble) // len(babble_hrirs))
    renderer.add_noise(spatialize_loop(babble, babble_hrirs, shifts), snr_db=0)
    recorded = SPEECH_RMS * renderer.mixture + rng.normal(0, SENSOR_NOISE_RMS, renderer.mixture.shape)
    return renderer.build_scene(recorded, array_response=measurement.to_array_response())


def sample_excerpt(speech: Sequence[np.ndarray], rng: np.random.Generator) -> np.ndarray:
    """Return TURN_SAMPLES of speech that do not start with a pause."""
    while True:
        utterance = speech[rng.integers(len(speech))]
        excerpt = utterance[rng.integers(max(len(utterance) - TURN_SAMPLES, 1)) :][:TURN_SAMPLES]
        if len(excerpt) == TURN_SAMPLES and excerpt[: TURN_SAMPLES // 4].std() > 0.5:
            return apply_fades(excerpt, 0.02)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_directory", type=Path, metavar="DATA")
    parser.add_argument("output_directory", type=Path, metavar="WORK", help="where the fitted models are written")
    options = parser.parse_args()
    options.output_directory.mkdir(exist_ok=True)
    speech = read_source_signals(find_files(options.data_directory, ["speech/test"], AUDIO_SUFFIXES))
    (babble,) = read_source_signals([options.data_directory / "noise/noisex92/babble.flac"])

    for name in SOFA_NAMES:
        sofa_path = options.data_directory / f"heads/unseen/{name}.sofa"
        model_path = options.output_directory / f"{name}.tflite"
        if status := run_command(["fit", "--sofa", str(sofa_path), "--out", str(model_path)]):
            raise SystemExit(status)
        scene = render_conversation(sofa_path, speech, babble)
        baselines = tune_baselines(make_simulated_splits(make_synthetic_generator(scene.array_response), 100).tuning)
        methods = {"fitted": LocalizerConfig(load_model(model_path)), "head": LocalizerConfig(load_model("head"))}
        scores = score_trial(Trial.from_scene(scene), methods | baselines)
        errors = (f"{method} {score.compute_metrics()['error_deg']:.2f}" for method, score in scores.items())
        print(f"{name}: mean error:", ", ".join(errors), flush=True)


if __name__ == "__main__":
    main()
