"""The bundled networks, at any aperture and after any running time."""

import numpy as np
import pytest

from support.household import SYNTHESIZERS
from support.rooms import render_speaker_turns
from support.sounds import (
    RATE,
    get_array_response,
    localize_audio,
    make_silence,
    measure_azimuth_deg,
    read_dry_speech,
    render_anechoic_talker,
    render_recording,
    spatialize_source,
)
from tragus import InputError, Localizer
from tragus.audio.samples import to_q31
from tragus.estimators.peaks import decode_peak_sequence
from tragus.features.front_end import FrontEnd
from tragus.models.runner import Network
from tragus.models.tflite import list_bundled_models, load_model
from tragus_training.acoustics.array_response import simulate_free_field_pair, simulate_rigid_sphere

MODELS = ["head", "pair-58mm"]
SIMULATORS = {"pair_mm": simulate_free_field_pair, "sphere_mm": simulate_rigid_sphere}


def render_household_sounds(array_response, repeat_count):
    """Render each sound for 1.5 s after 0.5 s of silence, from a random azimuth, at the level of the test speech."""
    rng = np.random.default_rng(5)
    segments = []
    for synthesize_sound in SYNTHESIZERS * repeat_count:
        sound = synthesize_sound(rng)
        segments += [
            make_silence(0.5),
            spatialize_source(0.05 * sound / sound.std(), int(rng.integers(-80, 81)), array_response),
        ]
    return render_recording(*segments)


@pytest.mark.parametrize("model", MODELS)
def test_vad_accepts_at_most_2_of_40_household_sounds(model):
    estimates = localize_audio(render_household_sounds(get_array_response(model), repeat_count=5), model)
    accepted_indices = {int((estimate.t - 0.5) // 2) for estimate in estimates if estimate.speech}
    assert len(accepted_indices) <= 2


@pytest.mark.parametrize("model", MODELS)
def test_localizes_speech_in_white_noise_at_0_db_snr(model):
    speech = np.concatenate([make_silence(2), spatialize_source(read_dry_speech(), 25, get_array_response(model))])
    noise = np.random.default_rng(1).standard_normal(speech.shape) * speech[2 * RATE :].std()
    estimates = localize_audio(speech + noise, model)
    assert measure_azimuth_deg(estimates, 2.4) == pytest.approx(25, abs=4)
    assert not any(estimate.speech for estimate in estimates if estimate.t < 2)


def decode_after_history(model, history_features, repeat_count, probe_features):
    network = Network(model)
    for _ in range(repeat_count):
        network.run_sequence_int8(history_features)
    return decode_peak_sequence(network.run_sequence(probe_features), model.info.azimuths_deg)


@pytest.mark.parametrize("name", list_bundled_models())
@pytest.mark.parametrize("hours", [0.1, pytest.param(3, marks=pytest.mark.slow)])
@pytest.mark.parametrize("history", ["sounds", "one talker", "silence"])
def test_recurrent_state_does_not_drift(name, hours, history):
    model = load_model(name)
    audio = {
        "sounds": lambda: render_household_sounds(get_array_response(name), repeat_count=1),
        "one talker": lambda: render_recording(
            *(spatialize_source(read_dry_speech(index), -60, get_array_response(name)) for index in range(3))
        ),
        "silence": lambda: render_recording(make_silence(8)),
    }[history]()
    front_end = FrontEnd(model.info.front_end)
    history_features = front_end.process(to_q31(audio))
    probe_features = front_end.process(
        to_q31(render_recording(make_silence(3), spatialize_source(read_dry_speech(1), 35, get_array_response(name))))
    )

    expected = decode_after_history(model, history_features, 0, probe_features)
    actual = decode_after_history(model, history_features, round(hours * 3_600 * RATE / len(audio)), probe_features)
    expected_onset, actual_onset = (
        next(index for index in range(30, len(peaks)) if peaks[index].speech_logit > model.info.gating.speech_on)
        for peaks in (expected, actual)
    )
    assert actual_onset == pytest.approx(expected_onset, abs=1)
    assert expected_onset > 3 * RATE // 1_024 - 1
    expected_deg, actual_deg = (
        [block.main_deg for block in peaks[expected_onset + 3 :]] for peaks in (expected, actual)
    )
    assert actual_deg == pytest.approx(expected_deg, abs=1)


@pytest.mark.parametrize("azimuth_deg", [-52, 8, 33])
@pytest.mark.parametrize(
    ("key", "aperture_mm"),
    [("pair_mm", 20), ("pair_mm", 95), ("pair_mm", 300), ("sphere_mm", 40), ("sphere_mm", 125), ("sphere_mm", 300)],
)
def test_localizes_at_any_aperture_without_training(key, aperture_mm, azimuth_deg):
    estimates = Localizer(**{key: aperture_mm}).process(
        render_anechoic_talker(azimuth_deg, SIMULATORS[key](aperture_mm / 1e3))
    )
    assert measure_azimuth_deg(estimates, 0.8) == pytest.approx(azimuth_deg, abs=3)


@pytest.mark.parametrize("geometry", [{"pair_mm": 19}, {"sphere_mm": 301}, {"pair_mm": float("nan")}])
def test_aperture_outside_training_range_is_rejected(geometry):
    with pytest.raises(InputError, match="to 300"):
        Localizer(**geometry)


@pytest.mark.parametrize("azimuth_deg", [55, 62, -70])
def test_head_model_localizes_lateral_talker_on_rigid_sphere(azimuth_deg):
    estimates = localize_audio(render_anechoic_talker(azimuth_deg, simulate_rigid_sphere(0.166)), "head")
    assert measure_azimuth_deg(estimates, 0.8) == pytest.approx(azimuth_deg, abs=4)


@pytest.mark.parametrize("head_scale", [0.85, 1.15])
def test_head_scale_removes_azimuth_bias_of_small_or_large_head(head_scale):
    audio = render_speaker_turns(simulate_rigid_sphere(0.166 * head_scale, 95, 5), [45, 45], 0.4)
    assert abs(measure_azimuth_deg(localize_audio(audio), 0.8) - 45) > 5
    assert measure_azimuth_deg(Localizer("head", head_scale=head_scale).process(audio), 0.8) == pytest.approx(
        45, abs=2.5
    )


def test_head_scale_of_1_equals_default():
    assert Localizer("head", head_scale=1).process(render_anechoic_talker(40)) == localize_audio(
        render_anechoic_talker(40)
    )


@pytest.mark.parametrize(
    ("geometry", "message"),
    [
        ({"model": "head", "head_scale": 0.79}, "from 0.8 to 1.2"),
        ({"model": "head", "head_scale": 1.21}, "from 0.8 to 1.2"),
        ({"model": "head", "head_scale": float("nan")}, "from 0.8 to 1.2"),
        ({"model": "sphere-166mm", "head_scale": 1.1}, "only to the model head"),
        ({"pair_mm": 58, "head_scale": 1.1}, "only to the model head"),
    ],
)
def test_invalid_head_scale_is_rejected(geometry, message):
    with pytest.raises(InputError, match=message):
        Localizer(**geometry)


@pytest.mark.parametrize("delay_samples", [5, 9, 14])
def test_reflection_within_1_ms_is_not_a_second_talker(delay_samples):
    pair = simulate_free_field_pair(0.058)
    reflection = 0.8 * spatialize_source(np.pad(read_dry_speech(), (delay_samples, 0))[:-delay_samples], -35, pair)
    estimates = localize_audio(
        render_recording(make_silence(0.5), spatialize_source(read_dry_speech(), 30, pair) + reflection), "pair-58mm"
    )
    assert measure_azimuth_deg(estimates, 0.8) == pytest.approx(30, abs=6)
    assert np.mean([len(estimate.sources) > 1 for estimate in estimates]) < 0.1


def test_confidence_falls_toward_endfire():
    def measure_confidence(azimuth_deg):
        estimates = localize_audio(render_anechoic_talker(azimuth_deg, simulate_free_field_pair(0.058)), "pair-58mm")
        return np.median([estimate.confidence for estimate in estimates if estimate.speech])

    assert measure_confidence(85) < 0.8 < 0.95 < measure_confidence(10)
