"""Audio on standard input."""

import io
import os
import struct
import threading
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import pytest
import soundfile

from tragus import InputError, State
from tragus.audio.pipe import open_recording, read_standard_input
from tragus.audio.samples import to_q31
from tragus.audio.settings import Capture
from tragus.audio.source import StreamStart

AUDIO = np.random.default_rng(0).integers(-9_000, 9_000, (30_000, 2), np.int16)
STANDARD_INPUT = Path("-")


@contextmanager
def replace_standard_input():
    """Make standard input a non-blocking pipe, and yield its write end."""
    original_descriptor = os.dup(0)
    read_end, write_end = os.pipe()
    os.set_blocking(read_end, False)
    os.dup2(read_end, 0)
    os.close(read_end)
    try:
        yield os.fdopen(write_end, "wb", 0)
    finally:
        os.dup2(original_descriptor, 0)
        os.close(original_descriptor)


@contextmanager
def write_standard_input(content):
    def write_content(pipe):
        with pipe, suppress(BrokenPipeError):
            pipe.write(content)

    with replace_standard_input() as pipe:
        threading.Thread(target=write_content, args=(pipe,), daemon=True).start()
        yield


def encode_audio(container, rate=48_000, subtype="PCM_24"):
    content = io.BytesIO()
    soundfile.write(content, AUDIO / 2**15 if subtype == "FLOAT" else AUDIO, rate, subtype, format=container)
    return content.getvalue()


def assert_audio_equal(blocks, expected=AUDIO):
    np.testing.assert_array_equal(np.concatenate([to_q31(block) for block in blocks]), to_q31(expected))


def read_events(content, settings, microphone_count=2):
    with write_standard_input(content):
        events = read_standard_input(settings, 0.064, microphone_count)
        start, *blocks = (event for event in events if event is not State.STALLED)
    return start, blocks


WAV = encode_audio("WAV")
STREAMS = {
    "ffmpeg": b"RIFF\xff\xff\xff\xff" + WAV[8:36] + b"LIST\6\0\0\0INFOab" + b"data\xff\xff\xff\xff" + WAV[44:],
    "pw-record": b"dns." + struct.pack("<5I", 24, 2**32 - 1, 3, 48_000, 2) + AUDIO.tobytes(),
    "Wave64": encode_audio("W64"),
    "BW64": b"BW64" + encode_audio("RF64")[4:],
    "float WAV": encode_audio("WAV", subtype="FLOAT"),
}


@pytest.mark.parametrize("stream", STREAMS)
def test_header_overrides_settings(stream):
    start, blocks = read_events(STREAMS[stream], Capture(rate=8_000, format="S32_LE"))
    assert start == StreamStart(48_000)
    assert_audio_equal(blocks)


def test_raw_samples_follow_settings():
    four_channels = to_q31(np.hstack([AUDIO * 0, AUDIO[:, ::-1]]))
    settings = Capture(rate=48_000, format="S32_LE", channel_count=4, channels=(2, 3), swap=True)
    start, blocks = read_events(four_channels.tobytes(), settings)
    assert start == StreamStart(48_000)
    assert_audio_equal(blocks)


def test_raw_channel_count_defaults_to_microphone_count():
    _, blocks = read_events(AUDIO.tobytes(), Capture(), microphone_count=6)
    assert_audio_equal(blocks, AUDIO.reshape(-1, 6))


@pytest.mark.parametrize(
    ("content", "cause"),
    [(encode_audio("FLAC"), "FLAC.*ffmpeg"), (b"\0\0\0\x1cftypM4A " + bytes(5_000), "M4A.*ffmpeg")],
    ids=["FLAC", "M4A"],
)
def test_daemon_rejects_compressed_stream(content, cause):
    with pytest.raises(InputError, match=cause):
        read_events(content, Capture())


@pytest.mark.parametrize("content", [AUDIO.tobytes(), encode_audio("WAV", 16_000, "PCM_16")], ids=["raw", "WAV"])
def test_pause_reports_stall_and_loses_no_bytes(content):
    with replace_standard_input() as pipe:
        events = read_standard_input(Capture(), 0.064)
        assert next(events) is State.STALLED
        pipe.write(content[:60_001])
        assert next(events) == StreamStart(16_000)
        first_block = next(events)
        assert [next(events), next(events)] == [State.STALLED] * 2
        pipe.write(content[60_001:])
        pipe.close()
        assert_audio_equal([first_block, *events])


@pytest.mark.parametrize("container", ["WAV", "W64", "FLAC"])
def test_replay_reads_standard_input(container):
    with write_standard_input(encode_audio(container)):
        recording = open_recording(STANDARD_INPUT, Capture())
        assert recording.rate == 48_000
        assert_audio_equal(recording.read_blocks())


@pytest.mark.parametrize(
    ("content", "cause"),
    [(b"", "standard input is empty"), (b"caff" + bytes(99), "`ffmpeg -i - "), (WAV[:30], "`ffmpeg -i - ")],
    ids=["empty", "damaged CAF", "damaged WAV"],
)
def test_replay_rejects_unusable_stream_with_advice_for_pipe(content, cause):
    with write_standard_input(content), pytest.raises(InputError, match=cause):
        open_recording(STANDARD_INPUT, Capture())
