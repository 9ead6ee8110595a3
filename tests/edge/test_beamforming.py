"""The steered audio: what it suppresses, and that it does no harm. Audio here is (samples, channels)."""

import subprocess
import sys
from functools import cache

import numpy as np
import pytest
import soundfile
import soxr
from scipy.linalg import solve_toeplitz
from scipy.signal import correlate, fftconvolve, lfilter

from support.heads import make_fibonacci_grid, simulate_hrirs
from support.sounds import DATA_DIRECTORY
from tragus import Localizer, State, enroll
from tragus.audio.samples import convert_audio
from tragus.beamforming import LATENCY_SAMPLES
from tragus.beamforming.beamformer import Beamformer
from tragus.beamforming.mask import MASK_WEIGHTS
from tragus.dsp.spectral_stage import SpectralStage
from tragus.estimate import Estimate, Source
from tragus.framing import BLOCK_SIZE, SAMPLE_RATE
from tragus.geometry import SOUND_SPEED_M_S, to_unit_vectors
from tragus.models.description import Geometry
from tragus.models.loading import open_model
from tragus.models.spatial import TEMPLATE_BIN_COUNT, TEMPLATE_FRAME_SIZE, SpatialInfo, SpatialModel
from tragus_training.acoustics.array_response import FREQUENCIES_HZ, convert_spectra_to_responses, simulate_rigid_sphere

SQUARE_MM = 40.5 * to_unit_vectors([45, 135, 225, 315])
OCTAGON_MM = 50 * to_unit_vectors(np.arange(8) * 45)
TETRAHEDRON_MM = np.vstack([40 * to_unit_vectors([0, 120, 240]), [0, 0, 50]])
PAIR_MM = 29 * to_unit_vectors([90, -90])
LEAD_IN_SIZE = 2 * SAMPLE_RATE


def make_free_field(positions_mm):
    def get_responses(directions):
        leads_s = directions @ positions_mm.T / 1e3 / SOUND_SPEED_M_S
        return convert_spectra_to_responses(np.exp(2j * np.pi * FREQUENCIES_HZ * leads_s[..., None]))

    return get_responses


def make_3d_model():
    directions = make_fibonacci_grid(400)
    responses = np.fft.rfft(simulate_hrirs(directions), TEMPLATE_FRAME_SIZE)[..., 1 : TEMPLATE_BIN_COUNT + 1]
    info = SpatialInfo("pinnae", Geometry("head", "a sphere with pinnae", 670e-6), "covariance")
    return SpatialModel(info, directions.astype(np.float32), responses.astype(np.complex64))


@cache
def make_device(name):
    """Return a function from unit vectors to (channels, taps) responses, and the arguments for `Localizer`."""
    if name == "pair":
        return make_free_field(PAIR_MM), {"pair_mm": 58}
    if name == "sphere":
        return simulate_rigid_sphere(0.166).get_responses, {"sphere_mm": 166}
    if name == "head":
        return simulate_hrirs, {"model": "head"}
    if name == "3-D":
        return simulate_hrirs, {"model": make_3d_model()}
    if name == "hearing aids":
        ports = [simulate_rigid_sphere(0.166, azimuth_deg) for azimuth_deg in (95, 105)]
        options = {"model": "head", "rear_mm": 14.5}
        return lambda directions: np.concatenate([port.get_responses(directions) for port in ports], -2), options
    positions_mm = {"square": SQUARE_MM, "octagon": OCTAGON_MM, "tetrahedron": TETRAHEDRON_MM}[name]
    return make_free_field(positions_mm), {"mics_mm": positions_mm.tolist()}


def make_localizer(device_name, **options):
    return Localizer(**make_device(device_name)[1], steered_audio=True, **options)


def read_speech(index=0, size=3 * SAMPLE_RATE):
    speech = np.resize(soundfile.read(DATA_DIRECTORY / f"voice{index}.flac")[0], size)
    return 0.03 * speech / speech.std()


def make_machine_noise(size, seed=1):
    noise = lfilter([1], [1, -0.8], np.random.default_rng(seed).standard_normal(size))
    return 0.03 * noise / noise.std()


def spatialize(sound, device_name, azimuth_deg, elevation_deg=0.0, start_tragus=0):
    response = make_device(device_name)[0](to_unit_vectors([azimuth_deg], elevation_deg))[0]
    return np.pad(fftconvolve(sound[None], response, axes=1)[:, : len(sound)].T, ((start_tragus, 0), (0, 0)))


def record_audio(audio):
    return np.rint(audio * 2**15 + np.random.default_rng(0).normal(0, 5, audio.shape)).astype(np.int16)


def make_noisy_scene(device_name, azimuth_deg=40, elevation_deg=0.0):
    """Return a talker after LEAD_IN_SIZE and a machine throughout, at 0 dB."""
    talker = spatialize(read_speech(), device_name, azimuth_deg, elevation_deg, LEAD_IN_SIZE)
    return talker + spatialize(make_machine_noise(len(talker)), device_name, -50)


def collect_audio(localizer, estimates):
    return np.concatenate([*(estimate.audio for estimate in estimates), localizer.flush_audio()])[LATENCY_SAMPLES:]


def steer_audio(localizer, audio):
    return collect_audio(localizer, localizer.process(audio))


def compute_sdr_db(signal, dry, tap_count=256):
    """Return the SDR of the end of `signal`, where a short filter of `dry` is no distortion."""
    signal = signal[-len(dry) :].astype(float)
    lags = slice(len(dry) - 1, len(dry) - 1 + tap_count)
    autocorrelation = correlate(dry, dry)[lags]
    autocorrelation[0] *= 1 + 1e-6
    target = fftconvolve(dry, solve_toeplitz(autocorrelation, correlate(signal, dry)[lags]))[: len(dry)]
    return compute_level_db(target) - compute_level_db(signal - target)


def compute_gain_db(output, audio, dry):
    return compute_sdr_db(output, dry) - max(compute_sdr_db(channel, dry) for channel in audio.T)


def compute_level_db(signal):
    return 10 * np.log10(np.mean(np.square(signal, dtype=float)))


def drive_beamformer(beamformer, audio, make_estimate):
    """Return the aligned output for estimates that `make_estimate(t)` dictates, without its last hop."""
    channel_count = audio.shape[1]
    spectra = SpectralStage(channel_count).iterate_spectra(convert_audio(audio, channel_count))
    times_s = np.arange(1, len(audio) // BLOCK_SIZE + 1) * BLOCK_SIZE / SAMPLE_RATE
    blocks = [
        beamformer.process_block(spectrum, make_estimate(t)) for spectrum, t in zip(spectra, times_s, strict=True)
    ]
    return np.concatenate(blocks)[LATENCY_SAMPLES:]


@pytest.mark.parametrize("device_name", ["pair", "sphere", "head", "hearing aids", "square", "tetrahedron", "octagon"])
def test_every_geometry_suppresses_a_machine(device_name):
    audio = record_audio(make_noisy_scene(device_name))
    output = steer_audio(make_localizer(device_name), audio)
    assert output.dtype == np.int16
    assert len(output) == len(audio)
    assert compute_gain_db(output, audio, read_speech()) > 5


def test_3d_model_suppresses_a_machine():
    audio = record_audio(make_noisy_scene("3-D"))
    localizer = make_localizer("3-D")
    localizer.lock(40)  # between words, the 3-D estimator points at a machine this loud
    assert compute_gain_db(steer_audio(localizer, audio), audio, read_speech()) > 5


def test_beam_is_distortionless_with_a_unit_mask():
    weights = np.zeros(1, MASK_WEIGHTS)
    weights["output_bias"] = 1e3
    noise = np.diff(soxr.resample(make_machine_noise(14_000), 14_000, SAMPLE_RATE))
    audio = record_audio(np.column_stack([noise, noise]))[:, [0, 0]]
    beamformer = Beamformer(open_model(pair_mm=58), mask_weights=weights)
    output = drive_beamformer(beamformer, audio, lambda t: Estimate(0, t, (Source(1, 0.0, 1.0),), own_voice=True))
    expected = lfilter([1, -1], [1, -255 / 256], audio[: len(output), 0])
    assert compute_level_db((output - expected)[2 * BLOCK_SIZE :]) < compute_level_db(expected) - 45


def test_mount_and_channel_delay_are_compensated():
    audio = make_noisy_scene("pair")
    audio[:, 1] = np.roll(audio[:, 1], 3)
    audio = record_audio(audio)
    output = steer_audio(make_localizer("pair", mount_deg=70, delay_us=187.5), audio)
    assert compute_gain_db(output, audio, read_speech()) > 8


@pytest.mark.parametrize("device_name", ["pair", "square"])
def test_ignored_talker_is_suppressed(device_name):
    talker = spatialize(read_speech(), device_name, 40, start=LEAD_IN_SIZE)
    audio = record_audio(talker + spatialize(read_speech(1, len(talker)), device_name, -50))
    output = steer_audio(make_localizer(device_name, ignore=[(-70, -30)]), audio)
    assert compute_gain_db(output, audio, read_speech()) > 8
    alone = slice(SAMPLE_RATE, LEAD_IN_SIZE)
    assert compute_level_db(output[alone]) < compute_level_db(audio[alone, 0]) - 12


@pytest.mark.parametrize(("locked_deg", "voice_index"), [(40, 0), (-50, 1)])
def test_lock_selects_one_of_two_talkers(locked_deg, voice_index):
    speech = [read_speech(index, 6 * SAMPLE_RATE) for index in range(2)]
    audio = record_audio(spatialize(speech[0], "square", 40) + spatialize(speech[1], "square", -50))
    localizer = make_localizer("square")
    localizer.lock(locked_deg)
    assert compute_gain_db(steer_audio(localizer, audio), audio, speech[voice_index][LEAD_IN_SIZE:]) > 8


def test_own_voice_is_suppressed_and_the_reply_is_kept():
    own_voice = enroll(record_audio(spatialize(read_speech(1, 12 * SAMPLE_RATE), "pair", -70)), pair_mm=58)
    robot = 3 * spatialize(read_speech(2), "pair", -70, start=SAMPLE_RATE)
    audio = record_audio(np.concatenate([robot, spatialize(read_speech(), "pair", 30)]))
    output = steer_audio(make_localizer("pair", own_voice=own_voice), audio)
    assert compute_level_db(output[: len(robot)]) < compute_level_db(audio[: len(robot), 0]) - 15
    assert compute_level_db(output[len(robot) :]) == pytest.approx(compute_level_db(audio[len(robot) :, 0]), abs=3)


def test_start_of_a_new_talkers_turn_is_kept():
    speech = read_speech(1)
    talkers = np.concatenate(
        [spatialize(read_speech(), "square", 130, start=SAMPLE_RATE), spatialize(speech, "square", 20, start=8_000)]
    )
    machine = 0.3 * spatialize(make_machine_noise(len(talkers)), "square", -80)
    output = steer_audio(make_localizer("square"), record_audio(talkers + machine))
    first_word = len(talkers) - len(speech) + np.argmax(np.abs(speech) > 0.03) + np.arange(SAMPLE_RATE // 4)
    assert compute_level_db(output[first_word]) > compute_level_db(talkers[first_word, 0] * 2**15) - 4


def spatialize_moving(sound, device_name, azimuths_deg):
    """Crossfade between `azimuths_deg`, which are evenly spread over the length of `sound`."""
    positions = np.linspace(0, len(azimuths_deg) - 1, len(sound))
    return sum(
        spatialize(sound * np.maximum(1 - np.abs(positions - index), 0), device_name, azimuth_deg)
        for index, azimuth_deg in enumerate(azimuths_deg)
    )


@pytest.mark.parametrize("is_head_turning", [False, True])
def test_moving_talker_is_followed_without_clicks(is_head_turning):
    speech = np.pad(read_speech(0, 4 * SAMPLE_RATE), (SAMPLE_RATE, 0))
    path_deg = np.linspace(0, 100, 51)
    talker = spatialize_moving(speech, "square", path_deg)
    machine = spatialize_moving(make_machine_noise(len(speech)), "square", is_head_turning * path_deg - 90)
    # Nothing in the input is above 6 kHz, so a discontinuity would show there.
    spectra = np.fft.rfft(talker + machine, axis=0)
    spectra[len(spectra) * 3 // 4 :] = 0
    audio = record_audio(np.fft.irfft(spectra, axis=0))
    localizer = make_localizer("square")
    if is_head_turning:
        localizer.yaws(-path_deg, np.linspace(0, 5, len(path_deg)))
    output = steer_audio(localizer, audio)

    expected = talker[SAMPLE_RATE:, 0] * 2**15
    assert compute_level_db(output[SAMPLE_RATE:] - expected) < compute_level_db(expected) - 8
    high_pass = np.hanning(65) * np.cos(np.pi * np.arange(65)) / 32
    assert np.abs(np.convolve(output, high_pass)[2 * BLOCK_SIZE : -2 * BLOCK_SIZE]).max() < 10


@pytest.mark.parametrize("device_name", ["pair", "head", "square"])
def test_output_in_quiet_equals_the_first_microphone(device_name):
    turns = [spatialize(read_speech(index), device_name, 60 - 50 * index, start=8_000) for index in range(3)]
    audio = record_audio(np.concatenate(turns))
    np.testing.assert_array_equal(steer_audio(make_localizer(device_name), audio), audio[:, 0])


def test_output_while_muted_equals_the_first_microphone():
    audio = record_audio(make_noisy_scene("square"))
    localizer = make_localizer("square")
    estimates = localizer.process(audio[: 48 * BLOCK_SIZE])
    localizer.muted = True
    estimates += localizer.process(audio[48 * BLOCK_SIZE :])
    np.testing.assert_array_equal(collect_audio(localizer, estimates)[48 * BLOCK_SIZE :], audio[48 * BLOCK_SIZE :, 0])


@pytest.mark.parametrize("device_name", ["pair", "square"])
def test_lock_on_an_empty_bearing_does_no_harm(device_name):
    talker = spatialize(read_speech(), device_name, 40, start=LEAD_IN_SIZE)
    audio = record_audio(talker + 0.3 * spatialize(make_machine_noise(len(talker)), device_name, -10))
    localizer = make_localizer(device_name)
    localizer.lock(-70)
    assert compute_gain_db(steer_audio(localizer, audio), audio, read_speech()) > -0.5


@pytest.mark.parametrize("noise_gain", [0.0, 0.3])
@pytest.mark.parametrize(
    ("channel", "gain", "start_s"), [(0, 0.0, 3.3), (1, 0.0, 3.3), (1, 0.3, 3.3), (0, 0.0, 0.0), (0, -1.0, 0.0)]
)
@pytest.mark.parametrize("device_name", ["pair", "square"])
def test_channel_fault_causes_no_gap_and_no_harm(device_name, channel, gain, start_s, noise_gain):
    speech = read_speech(0, 6 * SAMPLE_RATE)
    talker = spatialize(speech, device_name, 40, start=LEAD_IN_SIZE)
    audio = talker + noise_gain * spatialize(make_machine_noise(len(talker)), device_name, -50)
    audio[round(start_s * SAMPLE_RATE) :, channel] *= gain
    audio = record_audio(audio)
    output = steer_audio(make_localizer(device_name), audio)

    speech_db, output_db = (
        np.array([compute_level_db(window) for window in signal[LEAD_IN_SIZE:].reshape(-1, SAMPLE_RATE // 4)])
        for signal in (talker[:, 1 - channel] * 2**15, output)
    )
    assert (output_db - speech_db)[speech_db > speech_db.max() - 15].min() > -10
    ending = speech[-3 * SAMPLE_RATE :]
    assert compute_sdr_db(output, ending) > compute_sdr_db(audio[:, 1 - channel], ending) - 1


def test_failed_channel_is_left_out():
    audio = make_noisy_scene("square")
    audio[:, 0] = 10 * make_machine_noise(len(audio), seed=2)
    audio = record_audio(audio)

    def make_estimate(t):
        sources = (Source(1, 40.0, 1.0),) if t > 2.2 else ()
        return Estimate(0, t, sources, target_deg=40.0, full_circle=True, failed_channels=(0,))

    output = drive_beamformer(Beamformer(open_model(mics_mm=SQUARE_MM)), audio, make_estimate)
    assert compute_gain_db(output, audio[: len(output)], read_speech()[: len(output) - LEAD_IN_SIZE]) > 8


def test_elevated_talker_and_mismatched_microphones_are_tolerated():
    speech = read_speech()
    get_responses = make_free_field(np.random.default_rng(0).normal(SQUARE_MM, 2.0))
    talker_response, machine_response = get_responses(to_unit_vectors([40, -50], [55, 0]))
    sounds = np.pad(speech, (LEAD_IN_SIZE, 0)), make_machine_noise(LEAD_IN_SIZE + len(speech))
    mixture = fftconvolve(sounds[0][None], talker_response, axes=1)
    mixture += 0.3 * fftconvolve(sounds[1][None], machine_response, axes=1)
    audio = record_audio(mixture.T[: len(sounds[0])] * 10 ** (np.array([2, -2, 1, -3]) / 20))
    assert compute_gain_db(steer_audio(make_localizer("square"), audio), audio, speech) > 2


def test_digital_silence_and_full_scale_input_leave_the_state_usable():
    scene = record_audio(make_noisy_scene("square"))
    full_scale = np.random.default_rng(0).choice(np.array([-(2**15), 2**15 - 1], np.int16), (8_000, 4))
    audio = np.concatenate([np.zeros((SAMPLE_RATE, 4), np.int16), full_scale, scene, scene, scene])
    output = steer_audio(make_localizer("square"), audio)
    assert not output[: SAMPLE_RATE - BLOCK_SIZE].any()
    assert compute_gain_db(output, audio, read_speech()) > 3


def test_output_depends_on_at_most_96_ms_of_later_input():
    audio = record_audio(make_noisy_scene("pair"))
    expected = steer_audio(make_localizer("pair"), audio)
    cut_index = 60 * BLOCK_SIZE - 32
    audio[cut_index:] = 8_000
    changed_index = np.argmax(steer_audio(make_localizer("pair"), audio) != expected)
    assert 0 <= cut_index - changed_index < BLOCK_SIZE + LATENCY_SAMPLES


def test_output_does_not_depend_on_the_chunk_size():
    audio = record_audio(make_noisy_scene("pair"))
    localizer = make_localizer("pair")
    estimates = [estimate for chunk in np.array_split(audio, 113) for estimate in localizer.process(chunk)]
    np.testing.assert_array_equal(collect_audio(localizer, estimates), steer_audio(make_localizer("pair"), audio))


@pytest.mark.parametrize("sample_rate", [8_000, 44_100, 48_000])
def test_output_is_as_long_as_input_at_any_rate(sample_rate):
    audio = soxr.resample(make_noisy_scene("pair"), SAMPLE_RATE, sample_rate)
    output = steer_audio(make_localizer("pair", sample_rate=sample_rate), record_audio(audio))
    assert len(output) == LEAD_IN_SIZE + len(read_speech())
    assert compute_sdr_db(output, read_speech()) > 5


def test_skipped_block_is_silent_and_audio_is_not_in_the_message():
    localizer = make_localizer("pair")
    estimate = localizer.process(record_audio(make_noisy_scene("pair")))[-1]
    assert b"audio" not in estimate.to_json()
    np.testing.assert_array_equal(localizer.skip(State.OVERRUN).audio, np.zeros(BLOCK_SIZE, np.int16))


def test_beamformer_is_not_imported_by_default():
    script = "import sys, tragus; tragus.Localizer('head'); sys.exit('tragus.beamforming.pipeline' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
