"""Arrays and rear microphones in a simulated room, through `Localizer`."""

import json
from functools import cache

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import fft
from scipy.signal import fftconvolve

from support.sounds import RATE, read_dry_speech
from tragus import InputError, Localizer, OwnVoice, State, enroll
from tragus.geometry import SOUND_SPEED_M_S, compute_distance_deg, fold_deg, to_unit_vectors
from tragus.models.array import ArrayModel
from tragus_training.acoustics.array_response import simulate_rigid_sphere

TAP_COUNT = 128
REAR_MM = 12


def make_circle_mm(radius_mm, count, first_deg=0):
    return (radius_mm * to_unit_vectors(first_deg + np.arange(count) * 360 / count)).tolist()


LAYOUTS_MM = {
    "square": make_circle_mm(40.5, 4, 45),
    "triangle": make_circle_mm(40, 3, 10),
    "hexagon": make_circle_mm(46.3, 6, 120),
    "octagon": make_circle_mm(100, 8),
    "irregular": [[500, 200, 90], [455, 230, 90], [470, 160, 90], [540, 170, 90], [505, 260, 90]],
    "tetrahedron": [[30, 30, 30], [30, -30, -30], [-30, 30, -30], [-30, -30, 30]],
    "line": [[0, -30, 0], [0, 10, 0], [0, -10, 0], [0, 30, 0]],
    "face": [[0, 40, 0], [0, -40, 0], [0, 0, 50]],
    "sideways pair": [[30, 0, 0], [-30, 0, 0]],
}
SQUARE_MM = LAYOUTS_MM["square"]


@cache
def simulate_hearing_aids():
    return [simulate_rigid_sphere(0.166, 95 + offset_deg, 5) for offset_deg in (0, np.degrees(2 * REAR_MM / 166))]


def get_responses(layout, directions):
    """Return the (directions, channels, TAP_COUNT) impulse responses of plane waves."""
    if layout == "hearing aids":
        return np.concatenate([sphere.get_responses(directions) for sphere in simulate_hearing_aids()], axis=1)
    positions_m = np.array(LAYOUTS_MM[layout]) / 1e3
    lead_s = directions @ (positions_m - positions_m.mean(axis=0)).T / SOUND_SPEED_M_S
    frequencies_hz = fft.rfftfreq(TAP_COUNT, 1 / RATE)
    lowpass = np.clip((RATE / 2 - frequencies_hz) / 1_000, 0, 1)
    return fft.irfft(lowpass * np.exp(2j * np.pi * frequencies_hz * (lead_s[..., None] - 32 / RATE)))


def render_talker(layout, dry, azimuth_deg, elevation_deg=0, reverberation_db=-3, seed=0):
    """Return (samples, channels), with a diffuse tail of RT60 0.4 s at `reverberation_db` against the direct sound."""
    rng = np.random.default_rng([seed, round(azimuth_deg) % 360])
    directions = rng.standard_normal((16, 3))
    diffuse = get_responses(layout, directions / np.linalg.norm(directions, axis=1, keepdims=True))
    times_s = np.arange(RATE // 4) / RATE
    tails = rng.standard_normal((16, 1, len(times_s))) * 10 ** (-3 * times_s / 0.4) * (times_s > 0.008)
    tails *= 10 ** (reverberation_db / 20) / np.linalg.norm(tails)
    response = fftconvolve(tails, diffuse, axes=2).sum(axis=0)
    response[:, :TAP_COUNT] += get_responses(layout, to_unit_vectors([azimuth_deg], elevation_deg))[0]
    return fftconvolve(dry[None], response, axes=1)[:, : len(dry)].T


def record_turns(*turns):
    """Concatenate `turns`, each after 0.512 s of silence, over the microphones' own noise."""
    audio = np.concatenate([np.pad(turn, [(8_192, 0), (0, 0)]) for turn in turns])
    return 0.5 * audio + 1e-4 * np.random.default_rng(0).standard_normal(audio.shape)


def select_speech(estimates, turn_index=0):
    """Return the estimates with speech in the last 1.5 s of a turn of 2 s, most of which must have it."""
    end_s = 2.512 * (turn_index + 1)
    during = [estimate for estimate in estimates if end_s - 1.5 < estimate.t <= end_s]
    with_speech = [estimate for estimate in during if estimate.speech]
    assert len(with_speech) > 0.8 * len(during)
    return with_speech


def measure_error_deg(estimates, expected_deg, turn_index=0):
    return np.median(
        [compute_distance_deg(each.azimuth_deg, expected_deg) for each in select_speech(estimates, turn_index)]
    )


@pytest.mark.parametrize("layout", ["square", "triangle", "hexagon", "octagon", "irregular", "tetrahedron"])
def test_azimuth_covers_the_circle_for_level_and_elevated_talkers(layout):
    directions_deg = [(150, 0), (-88, 10), (60, 35), (180, 20), (-7, 0)]
    turns = [render_talker(layout, read_dry_speech(index % 3), *angles) for index, angles in enumerate(directions_deg)]
    estimates = Localizer(mics_mm=LAYOUTS_MM[layout]).process(record_turns(*turns))
    for index, (azimuth_deg, _) in enumerate(directions_deg):
        assert measure_error_deg(estimates, azimuth_deg, index) < 3
    assert select_speech(estimates, 0)[-1].behind > 0.9
    assert select_speech(estimates, 4)[-1].behind < 0.1
    assert np.median([estimate.confidence for estimate in estimates if estimate.speech]) > 0.9
    assert all(estimate.full_circle and estimate.state is State.LISTENING for estimate in estimates)


@pytest.mark.parametrize("elevation_deg", [-20, 0, 35])
def test_elevation_is_reported_only_by_a_layout_that_is_not_flat(elevation_deg):
    def localize_talker(layout):
        audio = record_turns(render_talker(layout, read_dry_speech(), 120, elevation_deg))
        return select_speech(Localizer(mics_mm=LAYOUTS_MM[layout]).process(audio))

    assert np.median([each.elevation_deg for each in localize_talker("tetrahedron")]) == pytest.approx(
        elevation_deg, abs=4
    )
    assert "elevation_deg" not in json.loads(localize_talker("square")[-1].to_json())


@pytest.mark.parametrize(
    ("layout", "azimuth_deg", "elevation_deg", "expected_deg"),
    [
        ("line", 40, 0, 40),
        ("line", -150, 0, -30),
        ("face", 50, 30, 50),
        ("face", 160, 0, 20),
        ("sideways pair", 120, 0, 120),
        ("sideways pair", -70, 0, 70),
    ],
)
def test_line_and_vertical_plane_report_the_half_that_they_face(layout, azimuth_deg, elevation_deg, expected_deg):
    audio = record_turns(render_talker(layout, read_dry_speech(), azimuth_deg, elevation_deg))
    estimates = Localizer(mics_mm=LAYOUTS_MM[layout]).process(audio)
    assert measure_error_deg(estimates, expected_deg) < 4
    assert estimates[-1].behind == pytest.approx(0.5, abs=0.05)
    assert not estimates[-1].full_circle


def test_two_simultaneous_talkers_are_found_without_phantoms():
    mixture = render_talker("square", read_dry_speech(0), 130) + render_talker("square", read_dry_speech(1), 20)
    estimates = select_speech(Localizer(mics_mm=SQUARE_MM).process(record_turns(mixture)))
    errors_deg = [[compute_distance_deg(s.azimuth_deg, np.array([130, 20])) for s in e.sources] for e in estimates]
    assert max(min(error) for errors in errors_deg for error in errors) < 10
    assert np.mean([len(errors) == 2 for errors in errors_deg]) > 0.7
    assert len({source.id for estimate in estimates for source in estimate.sources}) == 2


def test_ignored_sector_has_no_mirror_image():
    audio = record_turns(
        render_talker("square", read_dry_speech(0), 30), render_talker("square", read_dry_speech(1), 150)
    )
    estimates = Localizer(mics_mm=SQUARE_MM, ignore=[(10, 50)]).process(audio)
    assert not any(estimate.speech for estimate in estimates if estimate.t < 3)
    assert measure_error_deg(estimates, 150, 1) < 3
    assert estimates[-1].target_deg == pytest.approx(150, abs=3)
    assert estimates[-1].utterance.azimuth_deg == pytest.approx(150, abs=3)


def test_talker_keeps_bearing_and_id_across_a_rotation():
    localizer = Localizer(mics_mm=SQUARE_MM)
    localizer.yaw(0)
    before = localizer.process(record_turns(render_talker("square", read_dry_speech(0), 140)))[-1]
    localizer.yaw(100)
    after = localizer.process(record_turns(render_talker("square", read_dry_speech(1), 40)))[-1]
    assert (after.azimuth_deg, after.bearing_deg) == pytest.approx((40, 140), abs=4)
    assert after.sources[0].id == before.sources[0].id


@pytest.mark.parametrize(("layout", "expected_peaks_deg"), [("square", [-135]), ("line", [-135, -45])])
def test_probabilities_cover_the_circle(layout, expected_peaks_deg):
    localizer = Localizer(mics_mm=LAYOUTS_MM[layout], probabilities=True)
    probabilities = np.array(
        localizer.process(record_turns(render_talker(layout, read_dry_speech(), -135)))[-5].probabilities
    )
    assert probabilities.sum() == pytest.approx(1, abs=0.01)
    for peak_deg in expected_peaks_deg:
        assert probabilities[abs(localizer.azimuths_deg - peak_deg) <= 10].sum() > 0.8 / len(expected_peaks_deg)


def test_48_khz_gives_the_same_direction():
    audio = record_turns(render_talker("triangle", read_dry_speech(), -110))
    upsampled = fft.irfft(fft.rfft(audio, axis=0), 3 * len(audio), axis=0) * 3
    assert measure_error_deg(Localizer(None, 48_000, mics_mm=LAYOUTS_MM["triangle"]).process(upsampled), -110) < 3


@given(st.integers(3, 8), st.integers(0, 1_000))
def test_pair_counts_grow_linearly_and_survive_any_one_failure(count, seed):
    rng = np.random.default_rng(seed)
    model = ArrayModel.from_positions(make_circle_mm(rng.uniform(40, 140), count, rng.uniform(0, 360)))
    assert len(model.pairs) <= 2 * count
    assert len(model.select_pairs()) <= count
    for channel in range(count):
        pairs = model.select_pairs([channel])
        assert channel not in np.ravel(pairs)
        assert model.find_coverage(pairs).is_full_circle == (count > 3)


@pytest.mark.parametrize(
    ("geometry", "expected"),
    [
        ({"mics_mm": [[0, 0]]}, "2 to 8 microphones, not 1"),
        ({"mics_mm": make_circle_mm(100, 9)}, "not 9"),
        ({"mics_mm": make_circle_mm(0.04, 4)}, "in millimetres"),
        ({"mics_mm": [[0, 0], [0, 50], [0, 900]]}, "microphone 2 has no other"),
        ({"mics_mm": [[0, 0], [0, 50], [0, 0]]}, "0 and 2 have the same position"),
        ({"mics_mm": [[0, 0, 0], [5, 0, 60]]}, "vertical"),
        ({"mics_mm": [[0, 0], [50]]}, "X,Y or X,Y,Z"),
        ({"mics_mm": [[0, 0], [50, np.nan]]}, "X,Y or X,Y,Z"),
        ({"mics_mm": [1, 2]}, "positions such as"),
        ({"mics_mm": SQUARE_MM, "pair_mm": 58}, "exactly one"),
        ({"mics_mm": SQUARE_MM, "delay_us": 20}, "one clock"),
        ({"pair_mm": 58, "rear_mm": 12}, "head or a sphere"),
        ({"model": "head", "rear_mm": 30}, "from 8 to 25"),
    ],
)
def test_unusable_geometry_is_refused_with_its_cause(geometry, expected):
    with pytest.raises(InputError, match=expected):
        Localizer(**geometry)


def test_channel_count_must_match_the_geometry():
    with pytest.raises(InputError, match=r"\(samples, 4\)"):
        Localizer(mics_mm=SQUARE_MM).process(np.zeros((100, 2)))


def test_rear_microphones_give_the_side_without_yaw():
    azimuths_deg = (150, 35, -170, -20, -125)
    turns = [render_talker("hearing aids", read_dry_speech(index % 3), deg) for index, deg in enumerate(azimuths_deg)]
    estimates = Localizer("head", rear_mm=REAR_MM).process(record_turns(*turns))
    frontal = Localizer("head").process(record_turns(*turns)[:, :2])
    for index, azimuth_deg in enumerate(azimuths_deg):
        assert (
            measure_error_deg(estimates, azimuth_deg, index)
            < measure_error_deg(frontal, fold_deg(azimuth_deg), index) + 1
        )
        assert {estimate.behind > 0.5 for estimate in select_speech(estimates, index)} == {abs(azimuth_deg) > 90}


def render_own_voice(*speech_indices, seed=0):
    dry = np.concatenate([read_dry_speech(index) for index in speech_indices])
    return render_talker("square", dry, 10, -50, reverberation_db=-24, seed=seed)


@cache
def enroll_square():
    return enroll(record_turns(render_own_voice(0, 1, 0, 1, 0, seed=1)), mics_mm=SQUARE_MM)


@pytest.mark.parametrize("azimuth_deg", [150, -100, 60])
def test_own_voice_is_left_out_and_barge_in_is_found_on_the_circle(azimuth_deg, tmp_path):
    enroll_square().save(tmp_path / "own.json")
    audio = render_own_voice(1, 0, 1)
    external = 0.4 * render_talker("square", read_dry_speech(2), azimuth_deg)
    audio[-len(external) :] += external
    estimates = Localizer(mics_mm=SQUARE_MM, own_voice=tmp_path / "own.json").process(record_turns(audio))
    alone = [estimate for estimate in estimates if 1 < estimate.t < 4.4]
    assert np.mean([estimate.own_voice for estimate in alone]) > 0.8
    assert np.mean([estimate.speech for estimate in alone]) < 0.05
    barge_in = [estimate for estimate in estimates if estimate.t > 5]
    errors_deg = [compute_distance_deg(each.azimuth_deg, azimuth_deg) for each in barge_in if each.speech]
    assert len(errors_deg) > 0.7 * len(barge_in)
    assert np.median(errors_deg) < 8


def test_own_voice_file_keeps_every_pair_and_fits_only_its_array(tmp_path):
    enroll_square().save(tmp_path / "own.json")
    assert OwnVoice.load(tmp_path / "own.json") == enroll_square()
    assert len(enroll_square().array_pairs) >= 3
    with pytest.raises(InputError, match="tragus enroll"):
        Localizer(pair_mm=81, own_voice=enroll_square())
    with pytest.raises(InputError, match="tragus enroll"):
        Localizer(mics_mm=LAYOUTS_MM["triangle"], own_voice=enroll_square())
