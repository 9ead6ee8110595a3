"""The scenes, training and scoring behind tools/own_voice.py, on the test suite's three voices."""

from functools import cache

import pytest

from support.sounds import read_dry_speech
from tragus_training.acoustics.array_response import simulate_free_field_pair
from tragus_training.evaluation.own_voice import score_own_voice_cases
from tragus_training.learning.own_voice.examples import enroll_scene
from tragus_training.learning.own_voice.trace import record_detector_trace
from tragus_training.scenes.conditions import Conditions
from tragus_training.scenes.generator import SceneGenerator
from tragus_training.scenes.own_voice import OwnVoiceConditions, apply_hangover, generate_own_voice_scene
from tragus_training.sounds.primitives import normalize_power
from tragus_training.sounds.sampler import SourceSampler


@cache
def make_example(seed):
    sources = SourceSampler(speech=[normalize_power(read_dry_speech(index)) for index in range(3)])
    generator = SceneGenerator(
        [simulate_free_field_pair(0.058)], [1], sources, Conditions(scene_s=33, rt60_s=(0.2, 0.4), point_noise=0)
    )
    conditions = OwnVoiceConditions(
        own_distance_m=(0.06, 0.12), noise_db=(-40, -35), long_pause_probability=0, own_non_speech_probability=0
    )
    return enroll_scene(generate_own_voice_scene(generator, conditions, (seed,)))


def test_own_voice_is_scored_as_speech_only_without_enrollment():
    enrolled = score_own_voice_cases(make_example(0))["The own voice alone"]
    not_enrolled = score_own_voice_cases(make_example(0), is_enrolled=False)["The own voice alone"]
    assert len(enrolled.truth) > 20
    assert enrolled.is_detected.mean() < 0.1 < 0.7 < not_enrolled.is_detected.mean()
    assert enrolled.predictions["is_own_voice"].mean() > 0.9


@pytest.mark.slow
def test_detector_trained_from_random_weights_generalizes_to_a_new_scene():
    from tragus_training.learning.own_voice.training import train_own_voice_weights

    weights = train_own_voice_weights([make_example(seed) for seed in range(1, 9)] * 4, seed=0)
    scene = make_example(0).scene
    is_detected = record_detector_trace(make_example(0), weights).is_own_voice
    assert is_detected[scene.own_audible].mean() > 0.8
    assert is_detected[~apply_hangover(scene.own_audible, 3)].mean() < 0.2
