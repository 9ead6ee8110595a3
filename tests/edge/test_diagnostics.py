"""The diagnosis of pairs and arrays, on speech in simulated rooms."""

from functools import cache
from itertools import combinations

import numpy as np
import pytest
from scipy.signal import butter, oaconvolve, resample_poly, sosfilt

from support.rooms import render_speaker_turns, spatialize_in_room
from support.sounds import RATE, get_array_response, make_silence, read_dry_speech, render_recording, spatialize_source
from tragus import Localizer
from tragus.audio.samples import to_q31
from tragus.diagnostics.array import ArrayDiagnostics, HearingAidDiagnostics
from tragus.diagnostics.faults import CHANNEL_FIXES, FAULTS, ChannelFault
from tragus.diagnostics.pair import PairDiagnostics
from tragus.diagnostics.recording import find_persistent_fault
from tragus.dsp.spectral_stage import SpectralStage
from tragus.estimate import State
from tragus.framing import BLOCK_SIZE
from tragus.geometry import SOUND_SPEED_M_S
from tragus.models.aperture import load_model_for_aperture
from tragus_training.acoustics.array_response import simulate_free_field_pair, simulate_rigid_sphere

HEAD = ("sphere", 166)
HAT = ("pair", 58)
BLOCK_S = BLOCK_SIZE / RATE

DEAD = (State.LEFT_DEAD, State.RIGHT_DEAD)
NOISY = (State.LEFT_NOISY, State.RIGHT_NOISY)
LATE = (State.LEFT_LATE, State.RIGHT_LATE)


@cache
def make_array_response(shape, size_mm):
    return simulate_free_field_pair(size_mm / 1e3) if shape == "pair" else simulate_rigid_sphere(size_mm / 1e3)


@cache
def render_conversation(geometry, rt60_s=0.5, azimuths_deg=(30, -50, 10)):
    """Return 0.5 s of silence, and then 2 s of speech from each azimuth."""
    return render_speaker_turns(make_array_response(*geometry), azimuths_deg, rt60_s)


def convert_to_q31(audio):
    return to_q31(np.clip(audio, -1, 0.999))


def diagnose_pair(audio, geometry, delay_us=0.0, block_size=BLOCK_SIZE):
    diagnostics = PairDiagnostics(load_model_for_aperture(*geometry).info.max_tdoa_s, delay_us)
    return list(map(diagnostics.check_block, SpectralStage().iterate_spectra(convert_to_q31(audio), block_size)))


def select_distinct(block_values, start_s, end_s=None):
    """Return the set of the values of the blocks from `start_s` to `end_s`."""
    return set(block_values[round(start_s / BLOCK_S) : end_s and round(end_s / BLOCK_S)])


def make_noise(sample_count, rms, cutoff_hz=7_900, seed=1):
    white = np.random.default_rng(seed).standard_normal(sample_count)
    noise = sosfilt(butter(2, cutoff_hz, fs=RATE, output="sos"), white)
    return rms * noise / noise.std()


def make_wind(sample_count, rms, cutoff_hz, seed):
    gusts = np.abs(make_noise(sample_count, 1, cutoff_hz=1, seed=seed + 100))
    return gusts * make_noise(sample_count, rms, cutoff_hz, seed)


def make_hum(sample_count):
    return 0.03 * np.sin(2 * np.pi * 50 * np.arange(sample_count) / RATE) + make_noise(sample_count, 1e-4)


def delay_signal(signal, sample_count):
    return np.concatenate([make_noise(sample_count, 1.6e-4), signal[:-sample_count]])


def apply_clock_drift(signal):
    """Delay `signal` by 2 ms, on a clock that is 100 ppm slow."""
    indices = np.arange(len(signal))
    return np.interp(indices * (1 - 1e-4) - 32, indices, signal)


# The faulty channel as a function of itself and a neighbour, and the expected state if it is the left or the right one.
FAULT_CASES = {
    "constant": (lambda signal, other: 0 * signal, DEAD),
    "self-noise": (lambda signal, other: make_noise(len(signal), 1e-4), DEAD),
    "hum": (lambda signal, other: make_hum(len(signal)), DEAD),
    "crosstalk": (lambda signal, other: 0.03 * other + make_noise(len(signal), 3e-5), DEAD),
    "loud hiss": (lambda signal, other: make_noise(len(signal), 0.2), NOISY),
    "inverted": (lambda signal, other: -signal, (State.INVERTED,) * 2),
    "2 ms late": (lambda signal, other: delay_signal(signal, 32), LATE),
    "drifting": (lambda signal, other: apply_clock_drift(signal), LATE),
    "0.2 s late": (lambda signal, other: delay_signal(signal, 3_200), (State.UNRELATED,) * 2),
    "identical": (lambda signal, other: other, (State.IDENTICAL,) * 2),
    "dithered copy": (lambda signal, other: other + make_noise(len(signal), 2e-5), (State.COPIED,) * 2),
    "attenuated copy": (lambda signal, other: 0.6 * other, (State.COPIED,) * 2),
}


def inject_fault(audio, name, channel=0, end_s=None):
    audio = audio.copy()
    end = end_s and round(end_s * RATE)
    audio[:end, channel] = FAULT_CASES[name][0](audio[:, channel], audio[:, channel - 1])[:end]
    return audio


@pytest.mark.parametrize(("geometry", "channel"), [(HEAD, 0), (HAT, 1)])
@pytest.mark.parametrize("name", FAULT_CASES)
def test_fault_is_reported_for_its_channel_until_it_ends(name, geometry, channel):
    states = diagnose_pair(inject_fault(render_conversation(geometry), name, channel, end_s=4.7), geometry)
    assert select_distinct(states, 2.5, 4.6) == {FAULT_CASES[name][1][channel]}
    assert select_distinct(states, 5.7) == {State.LISTENING}


@pytest.mark.parametrize("name", ["self-noise", "inverted", "2 ms late", "dithered copy"])
def test_fault_after_long_healthy_run_is_detected_promptly(name):
    audio = render_conversation(HAT)[: 100 * BLOCK_SIZE]
    states = diagnose_pair(np.concatenate([np.tile(audio, (6, 1)), inject_fault(audio, name)]), HAT)
    assert set(states[:600]) == {State.LISTENING}
    assert select_distinct(states[600:], 1.8) == {FAULT_CASES[name][1][0]}


@pytest.mark.parametrize("name", ["hum", "inverted", "2 ms late"])
def test_fault_persists_through_silence(name):
    audio = np.concatenate([render_conversation(HEAD), render_recording(make_silence(4))])
    assert select_distinct(diagnose_pair(inject_fault(audio, name), HEAD), 2.5) == {FAULT_CASES[name][1][0]}


@pytest.mark.parametrize("rt60_s", [0, 0.3, 0.7])
@pytest.mark.parametrize(("geometry", "delay_samples"), [(HEAD, 16), (HEAD, 22), (HAT, 7)])
def test_constant_delay_persists_while_talker_tdoa_is_in_range(geometry, delay_samples, rt60_s):
    audio = render_conversation(geometry, rt60_s, (60, -80, -50, -80)).copy()
    audio[:, 1] = delay_signal(audio[:, 1], delay_samples)
    assert select_distinct(diagnose_pair(audio, geometry), 1.8) == {State.RIGHT_LATE}


@pytest.mark.parametrize("channel", [0, 1])
@pytest.mark.parametrize("geometry", [HEAD, HAT])
@pytest.mark.parametrize("kind", ["wind", "hiss", "crackle"])
def test_noise_in_one_channel_is_attributed_only_to_it(kind, geometry, channel):
    audio = render_conversation(geometry) / 10
    clicks = np.random.default_rng(2).random(len(audio)) < 0.003
    noises = {
        "wind": make_wind(len(audio), 0.3, 400, seed=0),
        "hiss": make_noise(len(audio), 0.2),
        "crackle": clicks * make_noise(len(audio), 0.5),
    }
    audio[RATE:, channel] += noises[kind][RATE:]
    assert set(diagnose_pair(audio, geometry)) == {State.LISTENING, NOISY[channel]}


@pytest.mark.parametrize("rms", [0.01, 0.03, 0.1, 0.3])
def test_hiss_from_the_start_never_makes_a_channel_dead(rms):
    audio = render_conversation(HEAD, 0.3, (80, -80, 0)) / 2
    audio[:, 1] += make_noise(len(audio), rms)
    assert set(diagnose_pair(audio, HEAD)) <= {State.LISTENING, State.RIGHT_NOISY}


@pytest.mark.parametrize("rms", [0.05, 0.2])
@pytest.mark.parametrize("cutoff_hz", [100, 300, 600])
@pytest.mark.parametrize("geometry", [HEAD, HAT])
def test_wind_on_both_microphones_is_no_wiring_fault(geometry, cutoff_hz, rms):
    audio = np.concatenate([np.tile(render_conversation(geometry), (2, 1)), render_recording(make_silence(15))])
    audio += np.stack([make_wind(len(audio), rms, cutoff_hz, seed) for seed in (0, 1)], axis=1)
    assert set(diagnose_pair(audio / 4, geometry)) <= {State.LISTENING, *NOISY}


@pytest.mark.parametrize("gains", [(1, 1), (1, 0.25), (0.25, 1)])
@pytest.mark.parametrize("level", [1, 0.3])
@pytest.mark.parametrize("oversampling", [1, 3])
@pytest.mark.parametrize(("geometry", "rt60_s"), [(HEAD, 0), (HEAD, 0.5), (HAT, 0.5)])
def test_8_bit_audio_with_gain_mismatch_is_no_fault(geometry, rt60_s, oversampling, level, gains):
    audio = resample_poly(render_conversation(geometry, rt60_s, (80, 0, -80)) * gains * level, oversampling, 1)
    quantized = resample_poly(np.round(128 * audio) / 128, 1, oversampling)
    assert set(diagnose_pair(quantized, geometry)) <= {State.LISTENING, State.NO_SIGNAL}


@pytest.mark.parametrize("gains", [(1, 0.25), (0.25, 1)])
@pytest.mark.parametrize("geometry", [HEAD, HAT])
def test_gain_mismatch_of_12_db_is_no_fault(geometry, gains):
    audio = render_conversation(geometry, 0.2, (90, 0, -90)) * gains
    assert set(diagnose_pair(audio, geometry)) == {State.LISTENING}


def test_handling_noise_clears_within_a_second():
    audio = render_recording(spatialize_source(make_noise(4 * RATE, 0.005, 1_000), -40, make_array_response(*HAT)))
    audio[RATE : RATE + 4_800, 0] += make_noise(4_800, 0.3, 200)
    states = diagnose_pair(audio, HAT)
    assert set(states) <= {State.LISTENING, State.LEFT_NOISY}
    assert select_distinct(states, 2.3) == {State.LISTENING}


@pytest.mark.parametrize(
    ("actual", "configured", "expected"),
    [
        (HAT, HEAD, State.TOO_NARROW),
        (("pair", 12), HEAD, State.TOO_NARROW),  # the two microphones of one hearing aid
        (("pair", 35), ("pair", 200), State.TOO_NARROW),
        (HEAD, HAT, State.TOO_WIDE),
        (("pair", 200), ("pair", 45), State.TOO_WIDE),
    ],
)
def test_reverberation_reveals_wrong_spacing(actual, configured, expected):
    assert select_distinct(diagnose_pair(render_conversation(actual), configured), 5) == {expected}


def test_excess_tdoa_on_both_sides_reveals_wide_spacing_without_reverberation():
    states = diagnose_pair(render_conversation(HEAD, 0, (70, -70, 0)), HAT)
    assert select_distinct(states, 4.5) == {State.TOO_WIDE}


@pytest.mark.parametrize("rt60_s", [0, 0.2, 0.9])
@pytest.mark.parametrize("geometry", [("pair", 20), HAT, ("pair", 300), ("sphere", 40), HEAD, ("sphere", 300)])
def test_healthy_device_of_any_size_has_no_fault(geometry, rt60_s):
    audio = render_conversation(geometry, rt60_s, (90, 0, -70)) * (1, 0.7)
    assert set(diagnose_pair(audio, geometry)) == {State.LISTENING}


@pytest.mark.parametrize(
    ("actual", "configured"), [(("sphere", 70), HAT), (("pair", 45), HAT), (("sphere", 120), HEAD)]
)
def test_enclosure_or_small_size_error_is_no_fault(actual, configured):
    assert set(diagnose_pair(render_conversation(actual), configured)) == {State.LISTENING}


@pytest.mark.parametrize(("geometry", "azimuth_deg", "gains"), [(HEAD, 0, (1, 1)), (HAT, 70, (1, 0.25))])
def test_own_voice_is_no_fault(geometry, azimuth_deg, gains):
    """A wearer's voice is equal at both ears, and a loudspeaker may be much nearer to one microphone."""
    response = make_array_response(*geometry)
    segments = [
        spatialize_in_room(read_dry_speech(index), azimuth_deg, response, 0.5, distance_m=0.08) * gains
        for index in range(3)
    ]
    assert set(diagnose_pair(render_recording(make_silence(0.5), *segments), geometry)) == {State.LISTENING}


def test_noise_free_rendering_is_no_fault():
    states = diagnose_pair(
        np.concatenate(
            [
                make_silence(0.5),
                spatialize_source(read_dry_speech(), 60),
                make_silence(0.5),
                spatialize_source(read_dry_speech(1), -80),
            ]
        ),
        HEAD,
    )
    assert select_distinct(states, 0.6, 2.4) | select_distinct(states, 3.1) == {State.LISTENING}


def test_compensated_delay_is_no_fault():
    audio = np.stack([render_conversation(HAT)[12:, 0], render_conversation(HAT)[:-12, 1]], axis=1)
    assert diagnose_pair(audio, HAT)[-1] is State.RIGHT_LATE
    assert set(diagnose_pair(audio, HAT, delay_us=750)) == {State.LISTENING}


def test_states_do_not_depend_on_block_size():
    audio = inject_fault(render_conversation(HEAD), "inverted", end_s=4.7)[: 100 * BLOCK_SIZE]
    assert diagnose_pair(audio, HEAD, block_size=BLOCK_SIZE // 4)[3::4] == diagnose_pair(audio, HEAD)


def test_constant_channels_are_no_signal():
    assert set(diagnose_pair(np.full((2 * BLOCK_SIZE, 2), (0.1, -0.2)), HEAD)) == {State.NO_SIGNAL}


@pytest.mark.parametrize(
    ("durations_s", "speech_s", "expected"),
    [
        ({State.LISTENING: 2, State.INVERTED: 10}, 0.5, State.INVERTED),
        ({State.LISTENING: 5, State.INVERTED: 10}, 4, None),
        ({State.LISTENING: 60, State.LEFT_NOISY: 1}, 0, None),
        ({State.LISTENING: 6, State.TOO_NARROW: 4}, 5, State.TOO_NARROW),
        ({State.LISTENING: 3, State.LEFT_LATE: 9}, 3, State.LEFT_LATE),
        ({State.COPIED: 9, State.NO_SIGNAL: 3}, 0, None),
    ],
)
def test_only_persistent_fault_invalidates_recording(durations_s, speech_s, expected):
    assert find_persistent_fault(durations_s, speech_s) is expected


def test_every_fault_has_a_fix():
    assert {state for _, states in FAULT_CASES.values() for state in states} <= FAULTS.keys()
    assert CHANNEL_FIXES.keys() == set(ChannelFault)


@pytest.mark.parametrize("name", ["hum", "inverted", "2 ms late", "dithered copy"])
def test_localizer_reports_no_source_during_fault_and_no_false_source_after(name):
    audio = inject_fault(render_speaker_turns(get_array_response(), (40, 40, 40), 0.3), name, end_s=4.2)
    estimates = Localizer("head", live=True).process(audio)
    assert not any(estimate.speech for estimate in estimates if 2 < estimate.t < 4.2)
    sources = [source for estimate in estimates if estimate.t > 4.2 for source in estimate.sources]
    azimuths_deg = [source.azimuth_deg for source in sources if source.confidence > 0.5]
    assert len(azimuths_deg) > 15
    assert np.abs(np.subtract(azimuths_deg, 40)).max() < 15


def test_near_copy_in_file_has_low_confidence():
    estimates = Localizer("head").process(inject_fault(render_conversation(HEAD), "dithered copy"))
    confidences = [estimate.confidence for estimate in estimates if estimate.t > 2 and estimate.speech]
    assert len(confidences) > 30
    assert max(confidences) < 0.5


def make_ring(microphone_count, radius_m):
    return radius_m * np.exp(2j * np.pi * np.arange(microphone_count) / microphone_count)


# Microphone positions in metres, as complex numbers with the real axis ahead, and the pairs.
LAYOUTS = {
    "triangle": (make_ring(3, 0.04), list(combinations(range(3), 2))),
    "square": (make_ring(4, 0.0405), list(combinations(range(4), 2))),
    "ring": (make_ring(8, 0.1), [(index, (index + step) % 8) for step in (1, 2) for index in range(8)]),
    "hearing aids": (np.array([0.1j, -0.1j, -0.01 + 0.1j, -0.01 - 0.1j]), [(0, 1), (0, 2), (1, 3)]),
}


@cache
def render_array(layout):
    """Return 0.5 s of silence and three talkers of 2 s, each with 60 reflections as plane waves."""
    positions_m = LAYOUTS[layout][0]
    rng = np.random.default_rng(0)
    segments = [np.zeros((RATE // 2, len(positions_m)))]
    for index, azimuth_deg in enumerate((25, -110, 160)):
        directions = np.exp(1j * np.radians([azimuth_deg, *rng.uniform(0, 360, 60)]))
        arrivals_s = np.array([0, *rng.uniform(0.003, 0.15, 60)])
        gains = np.where(arrivals_s, 0.25 * np.exp(-arrivals_s / 0.06), 1)
        delays_s = arrivals_s - np.outer(positions_m, directions.conj()).real / SOUND_SPEED_M_S
        cycles = np.fft.rfftfreq(4_096, 1 / RATE)[:, None, None] * (delays_s + 0.002)
        responses = np.fft.irfft(np.exp(-2j * np.pi * cycles) @ gains, axis=0)
        segments.append(oaconvolve(read_dry_speech(index)[:, None], responses, axes=0)[: 2 * RATE])
    return render_recording(*segments)


def diagnose_array(audio, layout):
    """Return each block's state, and its channel faults as a tuple of (channel, fault)."""
    positions_m, pairs = LAYOUTS[layout]
    max_tdoas_s = [abs(positions_m[left] - positions_m[right]) / SOUND_SPEED_M_S for left, right in pairs]
    diagnostics = (HearingAidDiagnostics if layout == "hearing aids" else ArrayDiagnostics)(pairs, max_tdoas_s)
    states = []
    channel_faults = []
    for spectrum in SpectralStage(len(positions_m), pairs).iterate_spectra(convert_to_q31(audio)):
        states.append(diagnostics.check_block(spectrum))
        channel_faults.append(tuple(diagnostics.channel_faults.items()))
        assert diagnostics.failed_channels == tuple(sorted(diagnostics.channel_faults))
    return states, channel_faults


@pytest.mark.parametrize("gain", [1, 0.25, 4])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_healthy_array_has_no_failed_channel(layout, gain):
    audio = render_array(layout) / 4
    audio[:, 2] *= gain
    states, channel_faults = diagnose_array(audio, layout)
    assert (set(states), set(channel_faults)) == ({State.LISTENING}, {()})


@pytest.mark.parametrize(("layout", "channel"), [("triangle", 0), ("square", 1), ("ring", 5), ("hearing aids", 3)])
@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("constant", ChannelFault.DEAD),
        ("self-noise", ChannelFault.DEAD),
        ("hum", ChannelFault.DEAD),
        ("loud hiss", ChannelFault.NOISY),
        ("inverted", ChannelFault.INVERTED),
        ("2 ms late", ChannelFault.UNSYNCHRONIZED),
    ],
)
def test_array_leaves_out_failed_channel_until_it_recovers(name, expected, layout, channel):
    states, channel_faults = diagnose_array(inject_fault(render_array(layout), name, channel, end_s=4.7), layout)
    assert set(states) == {State.LISTENING}
    assert {index for faults in channel_faults for index, _ in faults} == {channel}
    assert select_distinct(channel_faults, 1.7, 4.6) == {((channel, expected),)}
    assert select_distinct(channel_faults, 6) == {()}


def test_array_leaves_out_constant_channel_from_the_first_block():
    _, channel_faults = diagnose_array(inject_fault(render_array("square"), "constant", 2), "square")
    assert set(channel_faults) == {((2, ChannelFault.DEAD),)}


def test_array_leaves_out_hiss_at_the_level_of_the_speech():
    audio = render_array("square").copy()
    audio[:, 3] += make_noise(len(audio), 2 * audio.std())
    assert select_distinct(diagnose_array(audio, "square")[1], 1.7) == {((3, ChannelFault.NOISY),)}


@pytest.mark.parametrize("names", [("constant", "constant"), ("self-noise", "inverted"), ("inverted", "inverted")])
def test_array_listens_with_two_of_four_microphones(names):
    audio = inject_fault(inject_fault(render_array("square"), names[0], 1), names[1], 3)
    states, channel_faults = diagnose_array(audio, "square")
    assert select_distinct(states, 1.7) == {State.LISTENING}
    assert {tuple(dict(faults)) for faults in select_distinct(channel_faults, 1.7)} == {(1, 3)}


@pytest.mark.parametrize("noise_rms", [0, 1e-4])
def test_array_with_one_working_microphone_reports_dead_channels(noise_rms):
    audio = render_array("square").copy()
    audio[:, 1:] = np.stack([make_noise(len(audio), noise_rms, seed=seed) for seed in range(3)], axis=1)
    states, channel_faults = diagnose_array(audio, "square")
    assert select_distinct(states, 1.7) == {State.RIGHT_DEAD}
    assert tuple(dict(channel_faults[-1])) == (1, 2, 3)


def test_silent_array_is_no_signal():
    states, channel_faults = diagnose_array(0 * render_array("square"), "square")
    assert (set(states), set(channel_faults)) == ({State.NO_SIGNAL}, {()})


@pytest.mark.parametrize("name", ["identical", "dithered copy"])
def test_array_with_duplicated_channel_reports_it_as_state(name):
    states, _ = diagnose_array(inject_fault(render_array("square"), name, 2), "square")
    assert select_distinct(states, 1.7) == {FAULT_CASES[name][1][0]}


@pytest.mark.parametrize("name", ["constant", "self-noise", "inverted"])
def test_front_microphone_fault_is_the_state_of_hearing_aids(name):
    states, channel_faults = diagnose_array(inject_fault(render_array("hearing aids"), name), "hearing aids")
    assert select_distinct(states, 1.7) == {FAULT_CASES[name][1][0]}
    assert set(channel_faults) == {()}


def test_rear_channel_that_duplicates_its_front_channel_is_left_out():
    states, channel_faults = diagnose_array(render_array("hearing aids")[:, [0, 1, 0, 3]], "hearing aids")
    assert (set(states), set(channel_faults)) == ({State.LISTENING}, {((2, ChannelFault.DUPLICATED),)})
