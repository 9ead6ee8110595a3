"""Arrays and rear microphones through each input route and each output."""

import csv
import json
import logging
import socket
import struct
from contextlib import closing

import numpy as np
import pytest
import soundfile

from support.harness import SQUARE_MM, SQUARE_OPTIONS, TIMEOUT_S, MessageReceiver, run_tragus, simulate_plane_wave
from support.sounds import RATE, read_dry_speech, render_recording, spatialize_source
from tragus import Estimate, InputError, State, analyze
from tragus.outputs.plot import TimelinePlot
from tragus.outputs.text import NO_DAEMON_FIELDS, CsvFormatter, TableFormatter
from tragus.service.notify import SystemdNotifier
from tragus.service.status import StatusReporter

AUDIO = simulate_plane_wave(read_dry_speech(), 150)
SIX_CHANNELS = np.pad(AUDIO, ((0, 0), (1, 1)))


@pytest.fixture
def array_path(tmp_path):
    soundfile.write(tmp_path / "array.wav", AUDIO, RATE)
    return tmp_path / "array.wav"


def compute_median_azimuth_deg(messages):
    return np.median([message["azimuth_deg"] for message in messages if message["speech"]])


def test_channels_select_an_array_from_a_file(run_cli, run_expecting_input_error, array_path, tmp_path):
    soundfile.write(tmp_path / "six.wav", SIX_CHANNELS, RATE)
    expected = run_cli("replay", array_path, *SQUARE_OPTIONS)
    assert run_cli("replay", tmp_path / "six.wav", *SQUARE_OPTIONS, "--channels", "1,2,3,4") == expected
    assert "left 180" in expected[1]
    assert "such as 0,1,2,3" in run_expecting_input_error("replay", tmp_path / "six.wav", *SQUARE_OPTIONS)
    assert "has 4 channels, but the geometry has 5" in run_expecting_input_error(
        "replay", array_path, *SQUARE_OPTIONS, "--mic-mm=0,0"
    )


def test_raw_pipe_has_one_channel_per_microphone_and_its_run_replays(message_receiver, run_cli, tmp_path):
    (tmp_path / "array.raw").write_bytes(AUDIO.tobytes())
    with (tmp_path / "array.raw").open("rb") as stdin:
        options = "--device", "-", "--udp", message_receiver.address, "--record", tmp_path / "runs"
        assert run_tragus("run", *SQUARE_OPTIONS, *options, stdin=stdin).returncode == 0
    messages = message_receiver.receive_pending()
    assert compute_median_azimuth_deg(messages) == pytest.approx(150, abs=4)

    def replay_run(*options):
        return list(map(json.loads, run_cli("replay", tmp_path / "runs", "--format=jsonl", *options)[1].splitlines()))

    assert replay_run() == messages
    front_pair = replay_run("--pair-mm", 57.2, "--channels", "0,3")
    assert compute_median_azimuth_deg(front_pair) == pytest.approx(30, abs=4)  # the mirror image


def test_analyze_accepts_an_array_from_a_file_or_from_samples(array_path):
    columns = analyze(array_path, mics_mm=SQUARE_MM)
    assert np.nanmedian(columns["azimuth_deg"]) == pytest.approx(150, abs=4)
    assert columns["failed_channels"].shape == (len(columns["t"]), 4)
    peak_index = columns["probabilities"][columns["speech"]].mean(axis=0).argmax()
    assert columns["azimuths_deg"][peak_index] == pytest.approx(150, abs=5)
    selected = analyze(SIX_CHANNELS, sample_rate=RATE, mics_mm=SQUARE_MM, channels=(1, 2, 3, 4))
    np.testing.assert_array_equal(selected["azimuth_deg"], columns["azimuth_deg"])
    with pytest.raises(InputError, match="exactly one of"):
        analyze(array_path)


def test_openmha_and_odas_point_behind(run_cli, array_path, message_receiver):
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(TIMEOUT_S)
        odas_address = f"127.0.0.1:{server.getsockname()[1]}"
        run_cli("replay", array_path, *SQUARE_OPTIONS, "--openmha", message_receiver.address, "--odas", odas_address)
        with server.accept()[0] as consumer, consumer.makefile() as stream:
            slots = [json.loads(line.rstrip(",\n")) for line in stream if "dynamic" in line and line.endswith("},\n")]
    packets = [message_receiver.recv(99) for _ in range(len(AUDIO) // 1_024)]
    assert struct.unpack(">f", packets[-1][-4:])[0] == pytest.approx((180 - 150) / 5, abs=1)
    assert (slots[-1]["x"], slots[-1]["y"]) == pytest.approx((-0.87, 0.5), abs=0.1)


def test_daemon_with_rear_microphones_steers_openmha_behind(message_receiver, tmp_path):
    front = spatialize_source(read_dry_speech(), 30)  # the mirror image of 150 degrees
    lead_s = 0.014 * np.cos(np.radians(30)) / 343
    advance = np.exp(2j * np.pi * np.fft.rfftfreq(len(front), 1 / RATE) * lead_s)
    rear = np.fft.irfft(np.fft.rfft(front, axis=0) * advance[:, None], axis=0)
    soundfile.write(tmp_path / "aids.wav", render_recording(np.hstack([front, rear]))[:, [0, 2, 1, 3]], RATE)
    options = "--model", "head", "--rear-mm", 14, "--channels", "0,2,1,3", "--openmha", message_receiver.address
    with (tmp_path / "aids.wav").open("rb") as stdin, MessageReceiver() as json_receiver:
        assert run_tragus("run", "--device", "-", "--udp", json_receiver.address, *options, stdin=stdin).returncode == 0
    packets = [message_receiver.recv(99) for _ in range(len(front) // 1_024)]
    assert struct.unpack(">f", packets[-1][-4:])[0] == pytest.approx((180 - 150) / 5, abs=2)


def test_record_saves_every_microphone(fake_card, tmp_path):
    environment = fake_card(np.tile(np.arange(6, dtype=np.int16), (999, 1))).environment
    options = "record", tmp_path / "recordings", "--device", "fake", "--angles", 180, "--seconds", 1
    result = run_tragus(*options, *SQUARE_OPTIONS, "--channels", "4,1,2,3", env=environment, input="")
    assert "straight behind" in result.stderr
    assert soundfile.read(result.stdout.strip(), dtype="int16")[0][-1].tolist() == [4, 1, 2, 3]
    assert "front from back" in run_tragus(*options, "--channels", "1,2", env=environment, input="").stderr


def test_table_csv_and_plot_show_excluded_microphones(tmp_path):
    estimates = [Estimate(0, 0.064, full_circle=True), Estimate(1, 0.128, full_circle=True, failed_channels=(1, 3))]
    settings = {"name": None, "spatial": False, "full_circle": True, "grid_deg": (0.0,), "has_array": True}
    assert TableFormatter(**settings).format_lines(estimates, NO_DAEMON_FIELDS).endswith("without microphone 1 3\n")
    formatter = CsvFormatter(**settings)
    text = formatter.format_header(None) + formatter.format_lines(estimates, NO_DAEMON_FIELDS)
    assert [row["failed_channels"] for row in csv.DictReader(text.splitlines())] == ["", "1 3"]
    plot = TimelinePlot(tmp_path / "plot.svg", "array")
    plot.add_estimates(estimates)
    plot.save()
    assert all(label in (tmp_path / "plot.svg").read_text() for label in ("without microphone 3", "<!-- 180 -->"))


def test_exclusion_and_recovery_are_logged_once_and_shown_to_systemd(caplog, monkeypatch, tmp_path):
    monkeypatch.setenv("NOTIFY_SOCKET", str(tmp_path / "notify"))
    monkeypatch.setattr(logging.getLogger("tragus"), "handlers", [caplog.handler])
    monkeypatch.setattr(logging.getLogger("tragus"), "propagate", False)
    caplog.set_level(logging.INFO, "tragus")
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd, closing(SystemdNotifier()) as notifier:
        systemd.bind(notifier.address)
        status = StatusReporter(notifier, channels=(1, 2, 3, 4))
        status.record_state(State.LISTENING)
        for failed_channels in [(2,), (), (2,), ()]:
            status.report_failed_channels(failed_channels)
        notifications = [systemd.recv(999).decode() for _ in range(3)]
    assert notifications[1:] == ["STATUS=listening, without microphone 2 (channel 3)", "STATUS=listening"]
    assert [message.partition(" and ")[0] for message in caplog.messages] == [
        "microphone 2 (channel 3) is faulty",
        "microphone 2 (channel 3) works again,",
    ]
