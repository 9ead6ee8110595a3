"""Renders the demo's recordings, and the dry speech that the tests use. The demo's CREDITS.md credits the sources.

sudo apt-get install libmysofa1
pip install '.[train]' piper-tts huggingface_hub
python tools/make_demo.py voices still turning array

Only the step `voices` needs Piper. The others read its output.
"""

import argparse
import json
from pathlib import Path

import numpy as np
import soundfile
import soxr

from tragus import demo
from tragus.framing import HOP_S, HOP_SIZE, SAMPLE_RATE
from tragus.geometry import to_unit_vectors
from tragus_training.acoustics.array_response import ArrayResponse
from tragus_training.acoustics.hrirs import read_sofa
from tragus_training.acoustics.layouts import simulate_free_field_array
from tragus_training.acoustics.room import Room
from tragus_training.scenes.noise import count_channels
from tragus_training.scenes.renderer import SceneRenderer, simulate_path_response, simulate_response
from tragus_training.sounds.machines import synthesize_fan, synthesize_motor
from tragus_training.sounds.primitives import normalize_power

KEMAR = Path("/usr/share/libmysofa/MIT_KEMAR_normal_pinna.sofa")
TEST_SPEECH = Path(__file__).parent.parent / "tests/data"
VOICES = {
    "en/en_US/ljspeech/medium/en_US-ljspeech-medium": "Hello robot, I am over here on your left.",
    "en/en_US/john/medium/en_US-john-medium": "Never mind the fan and look this way.",
    "en/en_GB/cori/high/en_GB-cori-high": "And now I am almost straight ahead.",
}
RT60_S = 0.4
TALKER_M = 1.5
SPEECH_RMS = 0.04

AZIMUTHS_DEG = (52, -23, 8)
ARRAY_AZIMUTHS_DEG = (105, -145, 12)
ARRAY_SPEECH_RMS = 0.015  # FLAC stores a lower level in fewer bits
PAUSE_SAMPLES = SAMPLE_RATE // 4
FAN_DEG = -70
FAN_SNR_DB = 3

TURNING_TALKERS = ((0, 0.5, 165), (1, 3.9, 5))  # voice index, start in seconds, bearing in degrees
YAW_KEYFRAMES = ((1.4, 0), (3.0, 165), (4.6, 165), (6.1, 5))  # seconds, degrees
TURNING_S = 6.6
MOTOR_DEG = 20
MOTOR_SNR_DB = 15
SELF_NOISE_SNR_DB = 35
YAW_INTERVAL_S = 0.02


def make_voices() -> None:
    from huggingface_hub import hf_hub_download
    from piper import PiperVoice

    for index, (voice, text) in enumerate(VOICES.items()):
        model = hf_hub_download("rhasspy/piper-voices", f"{voice}.onnx")
        config = hf_hub_download("rhasspy/piper-voices", f"{voice}.onnx.json")
        (chunk,) = PiperVoice.load(model, config).synthesize(text)
        speech = soxr.resample(chunk.audio_float_array, chunk.sample_rate, SAMPLE_RATE)
        first, *_, last = np.flatnonzero(np.abs(speech) > 0.03)
        soundfile.write(
            TEST_SPEECH / f"voice{index}.flac",
            0.05 * normalize_power(speech[max(first - 300, 0) : last + 500]),
            SAMPLE_RATE,
        )


def make_stationary_demo() -> None:
    audio, truth = render_speaker_turns(read_sofa(KEMAR).to_array_response(), AZIMUTHS_DEG)
    soundfile.write(demo.RECORDING, SPEECH_RMS * audio, SAMPLE_RATE)
    demo.TRUTH.write_text(json.dumps(truth) + "\n")


def make_array_demo() -> None:
    positions_m = np.array([(x, y, 0) for x, y in demo.ARRAY_MICS_MM]) / 1e3
    audio, (*truth, _) = render_speaker_turns(simulate_free_field_array(positions_m), ARRAY_AZIMUTHS_DEG)
    end = int(truth[-1][1] * SAMPLE_RATE) + PAUSE_SAMPLES  # without the last segment, which has no speech
    soundfile.write(demo.ARRAY_RECORDING, ARRAY_SPEECH_RMS * audio[:end], SAMPLE_RATE)
    demo.ARRAY_TRUTH.write_text(json.dumps(truth) + "\n")


def render_speaker_turns(array_response: ArrayResponse, azimuths_deg: tuple[int, ...]) -> tuple[np.ndarray, list[list]]:
    """Return (samples, channels) of three talkers in turn with a fan at one side, and the rows of the ground truth."""
    rng = np.random.default_rng(0)
    room = Room(array_response, RT60_S, rng)
    voices = [load_voice(index) for index in range(len(azimuths_deg))]
    start = int(1.5 * SAMPLE_RATE)
    sample_count = 2 * start + sum(len(dry) + PAUSE_SAMPLES for dry in voices)
    renderer = SceneRenderer(count_channels(array_response), sample_count)
    truth = [[0, start / SAMPLE_RATE, None]]
    for dry, azimuth_deg in zip(voices, azimuths_deg, strict=True):
        renderer.add_source(dry, simulate_response(room, to_unit_vectors(azimuth_deg), TALKER_M), start)
        truth.append([start / SAMPLE_RATE, (start + len(dry)) / SAMPLE_RATE, azimuth_deg])
        start += len(dry) + PAUSE_SAMPLES
    truth.append([start / SAMPLE_RATE + 0.5, start / SAMPLE_RATE + 1.5, None])
    noise = synthesize_fan(sample_count, rng)
    renderer.add_source(noise, simulate_response(room, to_unit_vectors(FAN_DEG), 0.5), level_db=-FAN_SNR_DB)
    return renderer.mixture.T, truth


def make_turning_demo() -> None:
    """Render a head that turns toward two talkers, each of whom starts behind it."""
    rng = np.random.default_rng(0)
    room = Room(read_sofa(KEMAR).to_array_response(), RT60_S, rng)
    sample_count = int(TURNING_S * SAMPLE_RATE)
    renderer = SceneRenderer(2, sample_count)
    renderer.add_noise(rng.standard_normal((2, sample_count)), SELF_NOISE_SNR_DB)
    truth = []
    for index, start_s, bearing_deg in TURNING_TALKERS:
        dry = load_voice(index)
        yaw_deg = interpolate_yaw(start_s + (np.arange(len(dry) // HOP_SIZE) + 0.5) * HOP_S)
        response = simulate_path_response(room, to_unit_vectors(bearing_deg - yaw_deg), TALKER_M)
        renderer.add_source(dry, response, int(start_s * SAMPLE_RATE))
        truth.append([start_s, start_s + len(dry) / SAMPLE_RATE, bearing_deg])
    is_moving = np.gradient(interpolate_yaw(np.arange(sample_count) / SAMPLE_RATE)) != 0
    motor = synthesize_motor(is_moving.astype(float), rng)
    motor_db = 10 * np.log10(is_moving.mean()) - MOTOR_SNR_DB  # the SNR applies while the motor runs
    renderer.add_source(motor, simulate_response(room, to_unit_vectors(MOTOR_DEG), 0.1), level_db=motor_db)
    soundfile.write(demo.TURNING_RECORDING, SPEECH_RMS * renderer.mixture.T, SAMPLE_RATE)
    demo.TURNING_TRUTH.write_text(json.dumps(truth) + "\n")
    rows = [f"{t:.2f},{interpolate_yaw(t):.1f}\n" for t in np.arange(0, TURNING_S, YAW_INTERVAL_S)]
    demo.TURNING_YAW.write_text("t,yaw_deg\n" + "".join(rows))


def load_voice(index: int) -> np.ndarray:
    """Load a test voice, cropped to a whole number of hops."""
    speech, _ = soundfile.read(TEST_SPEECH / f"voice{index}.flac")
    return speech[: len(speech) // HOP_SIZE * HOP_SIZE]


def interpolate_yaw(time_s: float | np.ndarray) -> np.ndarray:
    return np.interp(time_s, *zip(*YAW_KEYFRAMES, strict=True))


STEPS = {"voices": make_voices, "still": make_stationary_demo, "turning": make_turning_demo, "array": make_array_demo}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("steps", nargs="+", choices=STEPS)
    for step in parser.parse_args().steps:
        STEPS[step]()
