"""The steered audio's file and sinks, with readers that are absent, late, slow or gone."""

import os
import socket
import stat
from contextlib import closing, suppress
from types import SimpleNamespace

import numpy as np
import pytest
import soundfile
import soxr

from support.harness import SQUARE_MM, SQUARE_OPTIONS, simulate_plane_wave
from support.sounds import RATE, read_dry_speech
from tragus import analyze
from tragus.outputs import audio_pipe
from tragus.outputs.audio_sinks import open_audio_sink

BLOCK_S = 0.064
BLOCK_BYTES = 2_048
SPEECH = read_dry_speech()[:30_001]
AUDIO = simulate_plane_wave(SPEECH, 150)


@pytest.mark.parametrize("rate", [16_000, 44_100, 48_000])
def test_file_and_analyze_are_aligned_with_the_input_and_as_long(run_cli, tmp_path, rate):
    audio = soxr.resample(AUDIO, RATE, rate)
    soundfile.write(tmp_path / "in.wav", audio, rate)
    arguments = "replay", tmp_path / "in.wav", *SQUARE_OPTIONS, "--format=jsonl"
    assert run_cli(*arguments, "--audio-out", tmp_path / "out.wav") == run_cli(*arguments)

    written, written_rate = soundfile.read(tmp_path / "out.wav", dtype="int16")
    analyzed = analyze(audio, sample_rate=rate, mics_mm=SQUARE_MM, steered_audio=True)["audio"]
    assert (written_rate, written.shape, analyzed.shape) == (RATE, SPEECH.shape, SPEECH.shape)
    np.testing.assert_array_equal(written[:-2_048], analyzed[:-2_048])
    for output in (written, analyzed):
        lag_samples = np.fft.irfft(np.fft.rfft(output) * np.fft.rfft(SPEECH).conj(), len(SPEECH)).argmax()
        assert min(lag_samples, len(SPEECH) - lag_samples) <= 16  # 1 ms: the array's width, and the decimator's delay
        assert output[-100:].any()


def test_failed_replay_leaves_the_previous_file(run_cli, tmp_path):
    soundfile.write(tmp_path / "dead.wav", AUDIO[:, :2] * np.int16([1, 0]), RATE)
    (tmp_path / "out.wav").write_text("previous")
    assert run_cli("replay", tmp_path / "dead.wav", "--pair-mm=57", "--audio-out", tmp_path / "out.wav")[0] == 2
    assert sorted(path.name for path in tmp_path.iterdir()) == ["dead.wav", "out.wav"]
    assert (tmp_path / "out.wav").read_text() == "previous"


@pytest.mark.parametrize(
    ("command_line", "cause"),
    [
        ("replay in.wav --audio-out in.wav", "would replace the input"),
        ("replay in.wav --audio-out -", "ends in .wav"),
        ("replay in.wav --audio-out missing/out.wav", "directory does not exist"),
        ("replay in.wav in.wav --audio-out out.wav", "one at a time"),
        ("run --device - --check --audio-out in.wav", "`tragus replay` writes a file"),
        ("run --device - --check --audio-out out.wav", "`tragus replay` writes a file"),
        ("run --device - --check --audio-out missing/audio", "cannot create the FIFO"),
        ("run --device - --check --audio-out alsa:", "needs a device"),
    ],
)
def test_unusable_destination_is_refused(run_expecting_input_error, tmp_path, monkeypatch, command_line, cause):
    monkeypatch.chdir(tmp_path)
    soundfile.write("in.wav", AUDIO, RATE)
    assert cause in run_expecting_input_error(*command_line.split(), *SQUARE_OPTIONS)


def test_audio_is_never_written_to_the_journal(run_expecting_input_error, monkeypatch):
    monkeypatch.setenv("JOURNAL_STREAM", f"{os.fstat(1).st_dev}:{os.fstat(1).st_ino}")
    assert "journal" in run_expecting_input_error("run", "--device=-", "--model=head", "--check", "--audio-out=-")


def test_replay_and_check_ignore_the_sink_of_the_config(run_cli, tmp_path):
    soundfile.write(tmp_path / "in.wav", AUDIO, RATE)
    (tmp_path / "tragus.toml").write_text("audio_out = 'audio'\nudp = []\n[capture]\ndevice = '-'")
    for arguments in (("replay", tmp_path / "in.wav"), ("run", "--check")):
        assert run_cli(*arguments, "--config", tmp_path / "tragus.toml", *SQUARE_OPTIONS)[0] == 0
    assert not (tmp_path / "audio").exists()


@pytest.fixture
def write_blocks(monkeypatch):
    """A function that writes blocks whose samples are their indices, each `interval_s` later on the pipe's clock."""
    clock = SimpleNamespace(now_s=0.0)
    monkeypatch.setattr(audio_pipe, "time", SimpleNamespace(monotonic=lambda: clock.now_s))

    def write_range(sink, start, stop, interval_s=BLOCK_S):
        for index in range(start, stop):
            clock.now_s += interval_s
            sink.write_audio(np.full(BLOCK_BYTES // 2, index, np.int16).tobytes())

    return write_range


def read_block_indices(descriptor):
    received = b""
    with suppress(BlockingIOError):
        while chunk := os.read(descriptor, 2**20):
            received += chunk
    return np.unique(np.frombuffer(received, np.int16)).tolist()


def test_fifo_gives_each_reader_only_current_audio(write_blocks, tmp_path):
    path = tmp_path / "audio"
    with closing(open_audio_sink(str(path))) as sink:
        assert stat.filemode(path.stat().st_mode) == "prw-r-----"
        for start in (0, 1_000):
            write_blocks(sink, start, start + 100)  # without a reader
            reader = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
            write_blocks(sink, start + 100, start + 107)
            assert read_block_indices(reader) == list(range(start + 100, start + 107))  # a short pause loses nothing
            write_blocks(sink, start + 107, start + 900)
            assert read_block_indices(reader) == list(range(start + 892, start + 900))
            write_blocks(sink, start + 900, start + 903)
            os.close(reader)


def test_burst_that_is_faster_than_real_time_is_complete(write_blocks, tmp_path):
    with closing(open_audio_sink(str(tmp_path / "audio"))) as sink:
        reader = os.open(tmp_path / "audio", os.O_RDONLY | os.O_NONBLOCK)
        write_blocks(sink, 0, 400, interval_s=1e-4)
        assert read_block_indices(reader) == list(range(400))
        os.close(reader)


def test_stalled_socket_reader_gets_under_a_second_of_old_audio(write_blocks):
    reader, writer = socket.socketpair()
    with reader, writer:
        reader.setblocking(False)
        pipe = audio_pipe.AudioPipe(writer.fileno(), "a socket")
        write_blocks(pipe, 0, 500)
        assert 0 < len(read_block_indices(reader.fileno())) * BLOCK_S < 1
        write_blocks(pipe, 500, 501)
        assert read_block_indices(reader.fileno()) == [500]
