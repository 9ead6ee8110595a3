"""End-to-end tests of a rotating device, from audio and yaw reports to estimates."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import soundfile

from support.motion import SimulatedTalker, build_trajectory, localize_with_yaw, render_rotating_device
from support.sounds import (
    RATE,
    get_array_response,
    make_silence,
    read_dry_speech,
    render_anechoic_talker,
    render_recording,
    spatialize_source,
)
from tragus import InputError, Localizer
from tragus.demo import RECORDING
from tragus.estimators import wu2020
from tragus.features.settings import FrontEndSettings
from tragus.geometry import compute_distance_deg
from tragus.models.confidence import UNCALIBRATED
from tragus.models.tflite import Model, load_model

MODELS = ["head", "pair-58mm"]
YAW_TRAJECTORY = build_trajectory((1.0, 0), (1.4, 40), (1.7, 40), (2.2, -10))


@cache
def render_talker(bearing_deg, model="head"):
    return render_rotating_device(
        [SimulatedTalker(read_dry_speech(), bearing_deg, get_array_response(model), start_s=0.5)], YAW_TRAJECTORY, 2.5
    )


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("bearing_deg", [180, 20, -125])
def test_rotation_resolves_front_back(model, bearing_deg):
    estimates = localize_with_yaw(Localizer(model), render_talker(bearing_deg, model), YAW_TRAJECTORY)
    before = estimates[14]
    assert (before.behind, abs(before.azimuth_deg) < 90) == (0.5, True)
    after = estimates[-1]
    assert compute_distance_deg(after.bearing_deg, bearing_deg) < 6
    assert compute_distance_deg(after.azimuth_deg, bearing_deg + 10) < 6
    assert after.behind == pytest.approx(float(abs(bearing_deg) > 90), abs=0.1)
    assert after.sources[0].id == before.sources[0].id


def test_rotation_resolves_front_back_with_wu2020_estimator(monkeypatch):
    class SummedCorrelation:
        """A stub of the paper's network, which takes minutes to train."""

        def __init__(self, model):
            pass

        def run_sequence(self, features):
            return features.ccf[..., 0].mean(axis=2) / 4

    monkeypatch.setattr(wu2020, "Network", SummedCorrelation)
    bundled = load_model("head")
    frame_settings = FrontEndSettings(
        lags_samples=bundled.info.front_end.lags_samples, block_size=256, weighting_count=1
    )
    model = Model(replace(bundled.info, kind="frames", front_end=frame_settings, calibration=UNCALIBRATED), b"")
    estimates = localize_with_yaw(Localizer(model), render_talker(180), YAW_TRAJECTORY)
    assert compute_distance_deg(estimates[14].bearing_deg, 0) < 6
    assert compute_distance_deg(estimates[-1].bearing_deg, 180) < 6
    assert estimates[-1].behind > 0.9


def test_yaw_latency_of_150_ms_does_not_change_bearing():
    on_time, late = (
        localize_with_yaw(Localizer("head"), render_talker(180), YAW_TRAJECTORY, latency_s) for latency_s in (0, 0.15)
    )
    assert (
        max(compute_distance_deg(a.bearing_deg, b.bearing_deg) for a, b in zip(on_time[25:], late[25:], strict=True))
        < 3
    )


def test_estimates_do_not_use_future_yaw_reports():
    audio = render_talker(180).reshape(-1, 2)
    with_all_reports, with_past_reports = Localizer("head"), Localizer("head")
    times_s = np.arange(0, 2.5, 0.02)
    with_all_reports.yaws([YAW_TRAJECTORY(t) for t in times_s], times_s)
    for t in times_s[times_s <= 1.28]:
        with_past_reports.yaw(YAW_TRAJECTORY(t), t)
    assert with_past_reports.process(audio)[:20] == with_all_reports.process(audio)[:20]


@pytest.mark.parametrize(("step_count", "total_deg"), [(1, 40), (20, 40), (13, 39), (100, -10)])
def test_yaw_increments_shift_azimuth_by_their_sum(step_count, total_deg):
    localizer = Localizer("head")
    before = localizer.process(render_anechoic_talker(30)[: 32 * 1_024])[-1]
    for _ in range(step_count):
        localizer.turn(total_deg / step_count)
    after = localizer.process(render_recording(make_silence(2)))
    assert after[1].azimuth_deg == pytest.approx(before.azimuth_deg - total_deg, abs=1.5)
    assert after[-1].yaw_deg == total_deg
    assert after[-1].target_deg == pytest.approx(30 - total_deg, abs=2)  # includes the reverberation tail
    assert after[-1].utterance.azimuth_deg == pytest.approx(before.azimuth_deg - total_deg, abs=1.5)


def test_yaw_jitter_on_stationary_device_does_not_change_estimates():
    rng = np.random.default_rng(0)
    audio = render_anechoic_talker(25).reshape(-1, 320, 2)
    without_yaw = Localizer("head").process(render_anechoic_talker(25))
    jittered = localize_with_yaw(Localizer("head"), audio, lambda _: rng.normal(0, 0.05))
    assert [e.azimuth_deg for e in jittered[14:]] == pytest.approx([e.azimuth_deg for e in without_yaw[14:]], abs=0.5)
    assert jittered[-1].behind == pytest.approx(0.5, abs=0.02)


YAW_ERRORS = {
    "white noise": lambda times_s, noise: 170 + 0.5 * noise,
    "strong noise": lambda times_s, noise: 2 * noise,
    "encoder flicker": lambda times_s, noise: 1.4 * (noise > 0),
    "rare steps": lambda times_s, noise: 3.0 * (np.cumsum(noise > 2) % 2),
    "drift": lambda times_s, noise: -1.5 * times_s + 0.1 * noise,
}


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("error_name", YAW_ERRORS)
def test_yaw_sensor_error_on_stationary_device_does_not_change_side(model, error_name):
    audio = np.tile(render_anechoic_talker(30, get_array_response(model)), (6, 1))
    times_s = np.arange(0, len(audio) / RATE, 0.02)
    localizer = Localizer(model)
    localizer.yaws(YAW_ERRORS[error_name](times_s, np.random.default_rng(0).standard_normal(len(times_s))), times_s)
    estimates = localizer.process(audio)
    assert all(estimate.behind == pytest.approx(0.5, abs=0.02) for estimate in estimates)
    assert np.median([estimate.azimuth_deg for estimate in estimates if estimate.speech]) == pytest.approx(30, abs=2)
    assert estimates[-1].target_deg == pytest.approx(30, abs=6)


def test_first_yaw_report_does_not_move_target():
    localizer = Localizer("head")
    before = localizer.process(np.concatenate([render_anechoic_talker(45), render_recording(make_silence(1))]))[-1]
    localizer.yaw(170)
    after = localizer.process(render_recording(make_silence(1)))[-1]
    assert (after.yaw_deg, after.target_deg) == (170, before.target_deg)
    assert compute_distance_deg(after.utterance.bearing_deg, before.utterance.bearing_deg + 170) < 0.2


def test_three_talkers_of_looped_demo_keep_three_ids():
    audio, sample_rate = soundfile.read(RECORDING)
    estimates = Localizer("head", sample_rate).process(np.tile(audio, (12, 1)))
    assert {source.id for estimate in estimates for source in estimate.sources} == {1, 2, 3}


def test_caller_over_television_is_utterance():
    television = spatialize_source(np.resize(read_dry_speech(1), 11 * RATE), 50) / 2
    audio = (
        render_recording(make_silence(9), spatialize_source(read_dry_speech(0)[:RATE], -30), make_silence(1))
        + television
    )
    assert Localizer("head").process(audio)[-1].utterance.azimuth_deg == pytest.approx(-30, abs=5)


def test_ignored_sector_can_be_set_at_run_time():
    television = spatialize_source(np.resize(read_dry_speech(1), 6 * RATE), -45) / 2
    audio = render_recording(make_silence(4), spatialize_source(read_dry_speech(0), 30)) + television
    localizer = Localizer("head")
    assert localizer.process(audio[: 2 * RATE])[-5].azimuth_deg == pytest.approx(-45, abs=5)
    localizer.ignore = [(-60, -30)]
    assert not any(estimate.speech for estimate in localizer.process(audio[2 * RATE : 4 * RATE]))
    last = localizer.process(audio[4 * RATE :])[-1]
    assert (last.azimuth_deg, last.target_deg) == pytest.approx((30, 30), abs=4)
    assert (len(last.sources), last.ignored) == (1, ((-60, -30),))


@pytest.mark.parametrize(
    ("call", "expected_message"),
    [
        (lambda localizer: localizer.yaw(np.nan), "finite"),
        (lambda localizer: localizer.turn("10"), "finite"),
        (lambda localizer: localizer.yaw(10, 1.8e9), "seconds of audio"),
        (lambda localizer: setattr(localizer, "ignore", (10, 20)), "pairs"),
        (lambda localizer: setattr(localizer, "ignore", [(10, 370)]), "different"),
    ],
)
def test_invalid_yaw_or_sector_raises_input_error(call, expected_message):
    with pytest.raises(InputError, match=expected_message):
        call(Localizer("head"))
