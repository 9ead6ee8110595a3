"""Closed-loop tests: the controller of examples/neck.py rotates a simulated neck with audible motor noise."""

import runpy
from pathlib import Path

import numpy as np
import pytest

from support.motion import STEP_S, STEP_SAMPLES, SimulatedTalker
from support.sounds import RATE, get_array_response, read_dry_speech, spatialize_source
from tragus import Localizer
from tragus.geometry import compute_distance_deg
from tragus_training.acoustics.room import Room
from tragus_training.sounds.machines import synthesize_motor
from tragus_training.sounds.primitives import normalize_power

NECK_EXAMPLE = runpy.run_path(str(Path(__file__).parents[2] / "examples/neck.py"))
MODELS = ["head", "pair-58mm"]
SPEECH_RMS = 0.05
MOTOR_RMS = SPEECH_RMS * 10 ** (-10 / 20)
NOISE_RMS = SPEECH_RMS * 10 ** (-25 / 20)
RT60_S = 0.4
START_S = 1.0
END_S = START_S + 2.0 + 1.0  # 2 s of speech and 1 s of reverberation


def simulate_final_error_deg(model, speed_deg_s, bearing_deg, seed):
    """Return the angle between the talker and the yaw at which the neck stops."""
    rng = np.random.default_rng(seed)
    array_response = get_array_response(model)
    step_count = round(END_S / STEP_S)
    talker = SimulatedTalker(
        read_dry_speech(rng.integers(3)), bearing_deg, array_response, START_S, Room(array_response, RT60_S, rng)
    )
    dry_motor = normalize_power(synthesize_motor(np.ones(step_count * STEP_SAMPLES), rng))
    motor = MOTOR_RMS * normalize_power(
        spatialize_source(dry_motor, int(rng.integers(-90, 91)), array_response)
    ).reshape(step_count, STEP_SAMPLES, 2)

    localizer = Localizer(model, RATE)
    neck = NECK_EXAMPLE["Neck"]()
    neck.speed_deg_s = speed_deg_s
    goal_deg = 0.0
    for step_index in range(step_count):
        previous_yaw_deg = neck.yaw_deg
        neck.move_toward(goal_deg, STEP_S)
        motor_gain = abs(neck.yaw_deg - previous_yaw_deg) / (speed_deg_s * STEP_S)
        block = talker.render_step(step_index, neck.yaw_deg) + motor_gain * motor[step_index]
        block += NOISE_RMS * rng.standard_normal((STEP_SAMPLES, 2))
        localizer.yaw(neck.yaw_deg, (step_index + 1) * STEP_S)
        for estimate in localizer.process(block):
            if estimate.utterance:
                goal_deg = NECK_EXAMPLE["compute_goal_deg"](estimate, goal_deg)

    # The target must persist in silence until a slow neck reaches it.
    while compute_distance_deg(neck.yaw_deg, goal_deg) > 0.1:
        neck.move_toward(goal_deg, localizer.update_s)
        localizer.yaw(neck.yaw_deg)
        for estimate in localizer.process(NOISE_RMS * rng.standard_normal((1_024, 2))):
            goal_deg = NECK_EXAMPLE["compute_goal_deg"](estimate, goal_deg)
    return compute_distance_deg(neck.yaw_deg, bearing_deg)


@pytest.mark.parametrize("model", MODELS)
def test_neck_converges_to_talker_bearing(model):
    cases = [(30, -130), (60, 180), (90, 0), (90, 90), (120, -40), (180, 150), (180, 180)]
    errors_deg = [simulate_final_error_deg(model, speed, bearing, seed) for seed, (speed, bearing) in enumerate(cases)]
    assert sorted(errors_deg)[-2] < 10, errors_deg


@pytest.mark.slow
@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("speed_deg_s", [30, 60, 90, 180])
def test_neck_converges_in_95_percent_of_trials_over_full_circle(model, speed_deg_s):
    bearings_deg = [*range(-175, 180, 5), *9 * [180]]
    errors_deg = [
        simulate_final_error_deg(model, speed_deg_s, bearing_deg, [speed_deg_s, run_index])
        for run_index, bearing_deg in enumerate(bearings_deg)
    ]
    success_rate = np.mean(np.less(errors_deg, 10))
    print(f"{model} at {speed_deg_s} degrees a second: {success_rate:.0%}, median error {np.median(errors_deg):.1f}")
    assert success_rate >= 0.95
