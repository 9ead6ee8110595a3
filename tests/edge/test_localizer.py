import inspect
import pydoc

import numpy as np
import pytest
import soxr
from hypothesis import given
from hypothesis import strategies as st

import tragus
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
from tragus import InputError, Localizer, State, analyze, enroll
from tragus.estimators.base import Candidate, Estimator, Observation
from tragus_training.sounds.machines import synthesize_fan
from tragus_training.sounds.primitives import normalize_power

MODELS = ["head", "pair-58mm"]


def make_fan_noise(sample_count, rms):
    return rms * normalize_power(synthesize_fan(sample_count, np.random.default_rng(3)))


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("azimuth_deg", [-48, -33, -7, 2, 18, 47])
def test_localizes_talker_between_grid_angles(model, azimuth_deg):
    assert measure_azimuth_deg(
        localize_audio(render_anechoic_talker(azimuth_deg, get_array_response(model)), model)
    ) == pytest.approx(azimuth_deg, abs=2.5)


def test_resolves_steps_of_one_degree():
    azimuths_deg = [
        measure_azimuth_deg(localize_audio(render_anechoic_talker(azimuth_deg))) for azimuth_deg in range(10, 21)
    ]
    assert np.diff(azimuths_deg) == pytest.approx(1, abs=0.7)


@pytest.mark.parametrize("polar_index", [2, 4, 8, -2], ids=["raised", "overhead", "behind", "below"])
def test_talker_off_horizontal_plane_gives_lateral_angle(polar_index):
    audio = render_recording(
        make_silence(0.5), spatialize_source(read_dry_speech(), 35, get_array_response(), polar_index)
    )
    assert measure_azimuth_deg(localize_audio(audio)) == pytest.approx(35, abs=5)


def test_speech_at_minus_55_dbfs_gives_same_result_as_at_minus_26():
    nominal, attenuated = (localize_audio(render_anechoic_talker(-28) * 10 ** (gain_db / 20)) for gain_db in (0, -29))
    assert measure_azimuth_deg(attenuated) == pytest.approx(measure_azimuth_deg(nominal), abs=0.3)
    assert sum(first.speech != second.speech for first, second in zip(nominal, attenuated, strict=True)) <= 1


@given(st.sampled_from([16_000, 44_100, 48_000]), st.lists(st.integers(0, 40_000), max_size=8))
def test_estimates_do_not_depend_on_chunk_boundaries(rate, split_indices):
    audio = render_anechoic_talker(25)
    localizer = Localizer("head", rate)
    chunked = [estimate for chunk in np.split(audio, sorted(split_indices)) for estimate in localizer.process(chunk)]
    expected = localize_audio(audio, rate=rate)
    common_count = min(len(chunked), len(expected))
    assert common_count >= 12
    assert chunked[:common_count] == expected[:common_count]


@pytest.mark.parametrize("rate", [16_000, 44_100, 48_000])
def test_timestamps_count_seconds_of_audio(rate):
    audio = soxr.resample(render_recording(make_silence(20), spatialize_source(read_dry_speech(), 25)), RATE, rate)
    estimates = localize_audio(audio, rate=rate)
    expected = [(seq, (seq + 1) * 1_024 / RATE) for seq in range(len(estimates))]
    assert [(estimate.seq, estimate.t) for estimate in estimates] == expected
    assert 22 - 0.15 < estimates[-1].t <= 22
    assert 20 < next(estimate.t for estimate in estimates if estimate.speech) < 20.3
    assert 20 < estimates[-1].utterance.start < 20.3


def test_estimates_are_causal():
    audio = render_anechoic_talker(25)
    estimates = localize_audio(audio)
    assert localize_audio(audio[: round(estimates[20].t * RATE)]) == estimates[:21]


@pytest.mark.parametrize("model", MODELS)
def test_fan_at_0_db_snr_does_not_bias_azimuth(model):
    audio = render_recording(make_silence(2), spatialize_source(read_dry_speech(1), 40, get_array_response(model)))
    audio += spatialize_source(make_fan_noise(len(audio), 0.05), -50, get_array_response(model))
    estimates = localize_audio(audio, model)
    assert measure_azimuth_deg(estimates, 2.3) == pytest.approx(40, abs=4)
    assert not any(estimate.speech for estimate in estimates if estimate.t < 2)


def test_tracks_continuous_speech_from_first_sample_for_one_minute():
    estimates = localize_audio(
        render_recording(*(spatialize_source(read_dry_speech(index % 3), -15) for index in range(30)))
    )
    assert measure_azimuth_deg(estimates, 0, 0.6) == pytest.approx(-15, abs=2)
    final = [estimate for estimate in estimates if estimate.t > 50]
    assert np.mean([estimate.speech for estimate in final]) > 0.97
    assert np.std([estimate.azimuth_deg for estimate in final if estimate.speech]) < 0.5
    assert {estimate.sources[0].id for estimate in final if estimate.speech} == {1}


def test_new_talker_is_detected_within_200_ms_and_id_persists_over_pause():
    estimates = localize_audio(
        render_recording(
            spatialize_source(read_dry_speech(0), 50),
            spatialize_source(read_dry_speech(1), -30),
            make_silence(3),
            spatialize_source(read_dry_speech(2), 50),
        )
    )
    detections = [estimate for estimate in estimates if estimate.speech]
    assert next(estimate.t for estimate in detections if abs(estimate.azimuth_deg + 30) < 10) < 2.2
    first_ids, second_ids, resumed_ids = (
        {estimate.sources[0].id for estimate in detections if start_s < estimate.t < start_s + 1}
        for start_s in (0.5, 2.5, 7.5)
    )
    assert first_ids == resumed_ids != second_ids
    assert not any(4.9 < estimate.t < 7 for estimate in detections)


def test_reports_two_simultaneous_talkers():
    estimates = localize_audio(
        render_recording(
            make_silence(0.5), spatialize_source(read_dry_speech(0), 42) + spatialize_source(read_dry_speech(1), -18)
        )
    )[14:]
    azimuths_by_block = [sorted(source.azimuth_deg for source in estimate.sources) for estimate in estimates]
    assert np.mean([azimuths_deg == pytest.approx([-18, 42], abs=5) for azimuths_deg in azimuths_by_block]) > 0.8


def test_tracks_moving_talker_with_lag_under_60_ms():
    dry = np.concatenate([read_dry_speech(index) for index in range(3)])
    audio = np.zeros((len(dry), 2))
    window = np.hanning(513)[:-1]
    for start in range(0, len(dry) - 1_024, 256):
        frame = np.pad(dry[start : start + 512] * window, (0, 512))
        audio[start : start + 1_024] += spatialize_source(frame, round(-60 + 20 * (start + 256) / RATE))
    estimates = [estimate for estimate in localize_audio(render_recording(audio)) if estimate.t > 1 and estimate.speech]
    errors_deg = [estimate.azimuth_deg - (-60 + 20 * estimate.t) for estimate in estimates]
    assert abs(np.mean(errors_deg)) < 1.2  # at 20 degrees per second
    assert {estimate.sources[0].id for estimate in estimates} == {1}


def test_rotation_keeps_talker_id_and_noise_estimate():
    localizer = Localizer("head")
    audio = render_recording(
        make_silence(1),
        spatialize_source(read_dry_speech(0), 40),
        spatialize_source(read_dry_speech(1), 0),
        make_silence(1),
    )
    audio += spatialize_source(make_fan_noise(len(audio), 0.02), -60)
    before = localizer.process(audio[: 3 * RATE])
    localizer.turn(40)
    after = [estimate for estimate in localizer.process(audio[3 * RATE :]) if estimate.speech]
    assert {source.id for estimate in after for source in estimate.sources} == {before[-1].sources[0].id}
    assert max(abs(estimate.azimuth_deg) for estimate in after) < 6


def test_no_speech_is_reported_during_or_just_after_mute():
    localizer = Localizer("head")
    localizer.muted = True
    assert {(estimate.speech, estimate.state) for estimate in localizer.process(render_anechoic_talker(30))} == {
        (False, State.MUTED)
    }
    localizer.muted = False
    assert not any(estimate.speech for estimate in localizer.process(render_recording(make_silence(1))))
    assert any(estimate.speech for estimate in localizer.process(render_anechoic_talker(30)))


def test_handling_noise_on_one_microphone_is_not_a_dead_other_channel():
    handling_noise = np.random.default_rng(0).standard_normal((RATE // 2, 2)) * (0.3, 0.005)
    estimates = localize_audio(np.concatenate([handling_noise, render_anechoic_talker(30) / 30]))
    assert State.RIGHT_DEAD not in {estimate.state for estimate in estimates}
    assert measure_azimuth_deg(estimates, 1.2) == pytest.approx(30, abs=2)


def test_mount_angle_is_added_and_wrapped():
    assert measure_azimuth_deg(Localizer("head", mount_deg=180).process(render_anechoic_talker(30))) == pytest.approx(
        -150, abs=2
    )


def test_probabilities_sum_to_one_and_peak_at_talker():
    localizer = Localizer("head", probabilities=True)
    probabilities = localizer.process(render_anechoic_talker(-35))[-5].probabilities
    assert sum(probabilities) == pytest.approx(1, abs=0.01)
    assert localizer.azimuths_deg[np.argmax(probabilities)] == -35


def test_estimates_do_not_depend_on_dtype_or_memory_layout():
    audio = (render_anechoic_talker(12) * 2**15).astype("<i2")
    read_only = np.frombuffer((audio.astype("<i4") << 16).tobytes(), "<i4").reshape(-1, 2)
    for variant in (audio / 2**15, audio.astype(np.float32) / 2**15, read_only, np.asfortranarray(read_only)):
        assert localize_audio(variant) == localize_audio(audio)


@pytest.mark.parametrize("rate", [8_000, 22_050, 48_000, 192_000])
def test_localizes_at_any_sample_rate(rate):
    assert measure_azimuth_deg(
        localize_audio(soxr.resample(render_anechoic_talker(33), RATE, rate), rate=rate)
    ) == pytest.approx(33, abs=2.5)


@pytest.mark.parametrize(
    ("block", "message"),
    [
        (np.zeros(100), "shape"),
        (np.zeros((2, 100)), "shape"),
        (np.zeros((9, 2), np.uint8), "uint8"),
        (np.full((9, 2), np.nan), "NaN"),
        (np.full((9, 2), 3_000.0), "full scale"),
    ],
)
def test_invalid_block_is_rejected(block, message):
    with pytest.raises(InputError, match=message):
        Localizer("head").process(block)


@pytest.mark.parametrize("geometry", [{}, {"head_scale": 1.1}, {"model": "head", "pair_mm": 58}], ids=str)
@pytest.mark.parametrize(
    "call_api",
    [
        Localizer,
        lambda **geometry: analyze(render_anechoic_talker(30), sample_rate=RATE, **geometry),
        lambda **geometry: enroll(np.tile(render_anechoic_talker(30), (5, 1)), RATE, **geometry),
    ],
    ids=["Localizer", "analyze", "enroll"],
)
def test_exactly_one_geometry_is_required(call_api, geometry):
    with pytest.raises(InputError, match="exactly one of model, pair_mm"):
        call_api(**geometry)


def test_custom_estimator_needs_only_observe_to_be_tracked():
    class PanningEstimator(Estimator):
        def observe(self, samples, t):
            left, right = np.abs(samples.astype(float)).mean(axis=0)
            return Observation(t, left > 2**22, (Candidate(90 * (left - right) / (left + right), 0.9),))

    localizer = Localizer("head", mount_deg=10, estimator=lambda model: PanningEstimator())
    localizer.yaw(100)
    estimate = localizer.process(render_recording(spatialize_source(read_dry_speech(), 0) * (1.0, 0.5)))[-5]
    assert (estimate.azimuth_deg, estimate.bearing_deg, estimate.utterance.id) == pytest.approx((40, 140, 1), abs=1)


def test_dir_and_help_list_documented_public_api():
    assert {"Localizer", "Estimate", "InputError"} <= set(dir(tragus))
    help_text = pydoc.render_doc(tragus, renderer=pydoc.plaintext)
    for name in dir(tragus):
        public = getattr(tragus, name)
        assert public.__doc__.splitlines()[0] in help_text
        members = [member for key, member in vars(public).items() if not key.startswith("_")]
        assert all(member.__doc__ for member in members if inspect.isfunction(member) or isinstance(member, property))
