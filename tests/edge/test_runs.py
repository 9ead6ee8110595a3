"""`run --record` and its replay. The daemon's loop runs in this process, on a scripted source."""

import json
import logging
import resource
import shutil
import stat
import time
from contextlib import closing
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import soundfile
import soxr

from support.harness import MessageReceiver
from support.sounds import DATA_DIRECTORY, RATE, render_anechoic_talker
from tragus import InputError, State
from tragus.audio.settings import Capture
from tragus.audio.source import StreamStart
from tragus.service.config import Config
from tragus.service.control_socket import send_command
from tragus.service.daemon import prepare_daemon, run_daemon
from tragus.service.runs.player import play_run
from tragus.service.runs.recorder import Recorder

SPEECH = (render_anechoic_talker(30) * 2**15).astype(np.int16)


def generate_events(control):
    """Yield two streams, with a gap between them and every kind of command."""
    yield StreamStart(RATE)
    for index, block in enumerate(np.array_split(SPEECH, 31)):
        send_command(control, f"yaw {index / 2} {time.time() - 0.01}")
        yield block
    send_command(control, "mute")
    yield from (SPEECH[:3_000], State.STALLED, State.NO_DEVICE)
    send_command(control, "unmute")
    yield StreamStart(3 * RATE)
    for command, block in zip(("turn 5", "ignore 0:90"), np.array_split(render_anechoic_talker(30), 2), strict=True):
        send_command(control, command)
        yield (soxr.resample(block, RATE, 3 * RATE) * 2**31).astype(np.int32)


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    """A directory with one run, and the messages that the daemon sent."""
    directory = tmp_path_factory.mktemp("daemon")
    model = shutil.copy(DATA_DIRECTORY / "format2.tflite", directory)
    with MessageReceiver() as inbox:
        config = Config(
            model=model,
            mount_deg=10,
            udp=(inbox.address,),
            control=str(directory / "control"),
            record=str(directory / "runs"),
            capture=Capture("-", delay_us=20),
        )
        _, localizer = prepare_daemon(config)
        run_daemon(generate_events(directory / "control"), localizer, config)
        sent = inbox.receive_pending()
    (directory / "format2.tflite").unlink()
    return directory / "runs", sent


@pytest.fixture
def run_copy(recorded, tmp_path):
    return shutil.copytree(recorded[0], tmp_path / "runs") / "run0001"


@pytest.fixture
def replay_messages(run_cli):
    def replay_messages(*arguments):
        status, output, errors = run_cli("replay", *arguments, "--format", "jsonl")
        assert status == 0, errors
        return [json.loads(line) for line in output.splitlines()]

    return replay_messages


def test_replay_output_equals_daemon_output(recorded, replay_messages):
    runs, sent = recorded
    assert {message["state"] for message in sent} == {"listening", "muted", "stalled", "no device"}
    assert any(message["speech"] for message in sent)
    assert (sent[-1]["yaw_deg"], sent[-1]["ignored"]) == (20, [[0, 90]])
    assert replay_messages(runs) == sent


def test_run_directory_is_private(recorded):
    assert stat.S_IMODE((recorded[0] / "run0001").stat().st_mode) == 0o700


def test_option_overrides_recorded_setting(recorded, replay_messages):
    runs, sent = recorded
    rotated = replay_messages(runs, "--mount-deg", 40)
    assert rotated[30]["azimuth_deg"] == pytest.approx(sent[30]["azimuth_deg"] + 30, abs=0.2)


@pytest.mark.parametrize(
    ("name", "truncate"),
    [
        ("events.jsonl", lambda content: content[: len(content) // 2]),
        ("events.jsonl", lambda content: content[: len(content) // 2] + bytes(4_096)),
        ("audio1.wav", lambda content: content[:100_001]),
        ("audio2.wav", lambda content: b""),
    ],
    ids=["journal cut", "journal zeroed", "audio cut", "audio never written"],
)
def test_truncated_run_plays_up_to_truncation(recorded, run_copy, replay_messages, name, truncate):
    _, sent = recorded
    (run_copy / name).write_bytes(truncate((run_copy / name).read_bytes()))
    messages = replay_messages(run_copy)
    assert 10 < len(messages) < len(sent)
    assert messages == sent[: len(messages)]


def test_damaged_journal_line_is_reported(run_copy, run_cli):
    (run_copy / "events.jsonl").write_text('{"type":"opened","rate":16000}\n{"type":"audio","samples":-1,"time":0}\n')
    status, _, errors = run_cli("replay", run_copy)
    assert status == 2
    assert "line 2" in errors


def record_seconds(directory, config, seconds):
    second = np.ones((3 * RATE, 2), np.int32)
    with closing(Recorder(directory, config)) as recorder:
        recorder.record_event([], StreamStart(3 * RATE), 0.0, 0.0)
        for t in range(1, seconds + 1):
            recorder.record_event([], second, 0.0, t)


def test_total_size_is_limited_and_no_run_is_deleted(tmp_path):
    config = Config(model="head", record_mb=10)
    for seconds in (10, 30, 10):  # 0.38 MB per second
        record_seconds(tmp_path, config, seconds)
    sizes = {path.relative_to(tmp_path).as_posix(): path.stat().st_size for path in tmp_path.rglob("*")}
    assert sizes["run0001/audio1.wav"] == pytest.approx(3.84e6, abs=200)
    assert 9.5e6 < sum(sizes.values()) <= 10e6
    record_seconds(tmp_path, replace(config, record_mb=20), 1)
    assert (max(tmp_path.iterdir()) / "audio1.wav").exists()


def test_second_recorder_in_directory_is_rejected(tmp_path):
    with closing(Recorder(tmp_path, Config(model="head"))), pytest.raises(InputError, match="another daemon"):
        Recorder(tmp_path, Config(model="head"))


@pytest.mark.parametrize("microphone_count", [2, 5, 8])
@pytest.mark.parametrize("dtype", [np.int16, np.int32])
def test_run_preserves_every_channel(tmp_path, microphone_count, dtype):
    audio = np.random.default_rng(0).integers(-9_000, 9_000, (3_000, microphone_count), dtype)[:, ::-1]
    with closing(Recorder(tmp_path, Config(model="head"))) as recorder:
        for event in (StreamStart(RATE), audio[:0], audio[:1_000], audio[1_000:]):
            recorder.record_event([], event, 0.0, 0.0)
    localizer = SimpleNamespace(
        restart=lambda rate: None, process=lambda block: [block], channel_count=microphone_count
    )
    blocks = [block for block, _ in play_run(tmp_path / "run0001", localizer)]
    np.testing.assert_array_equal(np.concatenate(blocks), audio)
    np.testing.assert_array_equal(soundfile.read(tmp_path / "run0001/audio1.wav", dtype=dtype.__name__)[0], audio)


def test_failed_write_logs_its_cause(tmp_path, monkeypatch):
    warnings = []
    logger = logging.getLogger(Recorder.__module__)
    monkeypatch.setattr(logger, "warning", lambda message, *values: warnings.append(message % values))
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (500_000, limits[1]))
    try:
        record_seconds(tmp_path, Config(model="head"), 3)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert len(warnings) == 1
    assert "File too large" in warnings[0]
