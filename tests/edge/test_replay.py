import csv
import json
import tracemalloc

import numpy as np
import pytest
import soundfile
import soxr

from support.sounds import RATE, render_anechoic_talker
from tragus import Localizer
from tragus.audio.recording import Recording
from tragus.tools.replay.playback import play_recording

BLOCK_COUNT = 39  # of the test signal
HEAD = "--model", "head"


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def save(tmp_path):
    def save_audio(audio, name="take.wav", rate=RATE):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        soundfile.write(tmp_path / name, audio, rate)
        return name

    return save_audio


@pytest.fixture
def messages(run_cli):
    def replay_messages(*arguments):
        status, output, errors = run_cli("replay", *arguments, *HEAD, "--format", "jsonl")
        assert status == 0, errors
        return [json.loads(line) for line in output.splitlines()]

    return replay_messages


def compute_median(field, messages):
    return np.median([message[field] for message in messages if message["speech"]])


@pytest.mark.parametrize("rate", [8_000, 44_100, 48_000, 192_000])
def test_azimuth_is_independent_of_sample_rate(save, messages, rate):
    name = save(soxr.resample(render_anechoic_talker(-37), RATE, rate), rate=rate)
    assert compute_median("azimuth_deg", messages(name)) == pytest.approx(-37, abs=3)


def test_channel_order_sets_left_and_right(save, messages):
    name = save(np.hstack([render_anechoic_talker(-60), render_anechoic_talker(22), render_anechoic_talker(0)]))
    assert compute_median("azimuth_deg", messages(name, "--channels", "2,3")) == pytest.approx(22, abs=3)
    assert compute_median("azimuth_deg", messages(name, "--channels", "3,2")) == pytest.approx(-22, abs=3)


def test_geometry_is_required(save, run_expecting_input_error):
    assert "--pair-mm" in run_expecting_input_error("replay", save(render_anechoic_talker(22)))


def test_file_shorter_than_one_block_is_rejected(save, run_expecting_input_error):
    assert "too short" in run_expecting_input_error("replay", save(render_anechoic_talker(0)[:100]), "--model", "head")


def test_dead_channel_gives_no_azimuth(save, run_cli):
    status, output, errors = run_cli("replay", save(render_anechoic_talker(30) * (1, 0)), *HEAD, "--format", "jsonl")
    assert status == 2
    assert "the right channel is dead" in errors
    assert not any(json.loads(line)["speech"] for line in output.splitlines())


def test_identical_channels_give_zero_azimuth_and_warning(save, run_cli):
    status, output, errors = run_cli("replay", save(render_anechoic_talker(50)[:, [0, 0]]), *HEAD, "--format", "jsonl")
    assert status == 0
    assert "identical" in errors
    assert {json.loads(line)["azimuth_deg"] for line in output.splitlines()} == {None, 0.0}


def test_table_jsonl_and_csv_agree(save, run_cli):
    name = save(render_anechoic_talker(22))
    table, lines, rows = (
        run_cli("replay", name, *HEAD, "--format", style)[1].splitlines() for style in ("table", "jsonl", "csv")
    )
    assert len(lines) == BLOCK_COUNT
    for seq, (table_line, line, row) in enumerate(zip(table[1:], lines, csv.DictReader(rows), strict=True)):
        message = json.loads(line)
        assert (message["v"], message["seq"], message["t"]) == (1, seq, round(0.064 * (seq + 1), 3))
        for field in ("t", "speech", "azimuth_deg", "bearing_deg", "target_deg"):
            assert json.loads(row[field] or "null") == message[field]
        assert message["speech"] == bool(message["sources"]) == ("#" in table_line)
        assert not message["speech"] or f" {message['azimuth_deg']} " in table_line


def test_files_are_independent_and_names_are_quoted(save, messages, run_cli, run_expecting_input_error):
    names = [save(render_anechoic_talker(22), '=1+1,"a".wav'), save(render_anechoic_talker(-40), "b.wav")]
    assert messages(*names) == [message | {"file": name} for name in names for message in messages(name)]
    rows = csv.DictReader(run_cli("replay", *names, *HEAD, "--format", "csv")[1].splitlines())
    assert [row["file"] for row in rows] == BLOCK_COUNT * ['./=1+1,"a".wav'] + BLOCK_COUNT * ["b.wav"]
    assert "c.wav does not exist" in run_expecting_input_error("replay", *names, "c.wav")


def test_directory_is_read_in_natural_order_past_invalid_file(save, run_cli, run_expecting_input_error, tmp_path):
    valid_names = [
        save(render_anechoic_talker(22)[:2_048], f"clips/{name}") for name in ("take2.wav", "take10.FLAC", "z/more.wav")
    ]
    save(render_anechoic_talker(22)[:, 0], "clips/mono.wav")
    (tmp_path / "clips/._take2.wav").write_text("left by macOS")
    (tmp_path / "clips/notes.txt").touch()
    status, output, errors = run_cli("replay", "clips", *HEAD, "--format", "jsonl")
    assert [json.loads(line)["file"] for line in output.splitlines()][::2] == valid_names
    assert status == 2
    assert "clips/mono.wav is mono" in errors
    assert "1 of 4" in errors
    (tmp_path / "empty").mkdir()
    assert "holds no audio" in run_expecting_input_error("replay", "empty")


@pytest.mark.parametrize(
    "table",
    [
        "t,yaw_deg\n0,170\n0.4,190\n2,200",
        "t,yaw_deg\n0,170\n0.4,-170\n1,\n1.5,NaN\n2,-160\n",
        "\ufeffNeck log\r\n\r\nYaw (°);pitch;t (s)\r\n170;0;0\r\n190,0;0;0,4\r\n;;\r\n200;0;2\r\n",
    ],
    ids=["plain", "wrapped with gaps", "spreadsheet"],
)
def test_yaw_table_gives_world_bearings_causally(save, messages, tmp_path, table):
    (tmp_path / "yaw.csv").write_text(table, "utf-8")
    results = messages(save(render_anechoic_talker(22)), "--yaw", "yaw.csv")
    assert [message["yaw_deg"] for message in results] == 6 * [170] + 25 * [-170] + 8 * [-160]
    assert compute_median("bearing_deg", results[:30]) == pytest.approx(-148, abs=3)


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ("t,yaw_rad\n0,1", "columns t and yaw_deg"),
        ("t,yaw_deg\n", "no readings"),
        ("t,yaw_deg\n0,left", "line 2"),
        ("t,yaw_deg\n# comment\n#REF!,5\n1,0", "line 3"),
        ("t,yaw_deg\n0,0\n2,5\n1,9", "line 4: t goes back"),
        ("t,yaw_deg\n1799070407.2,0", "Unix time"),
        ("t,yaw_deg\n5000.2,0\n5000.3,0", "from the recording's start"),
        ("t,yaw_deg\n" + "".join(f"{ms},0\n" for ms in range(0, 2_500, 20)), "milliseconds"),
    ],
    ids=range(8),
)
def test_invalid_yaw_table_is_rejected_before_output(save, run_cli, tmp_path, table, cause):
    (tmp_path / "yaw.csv").write_text(table)
    status, output, errors = run_cli("replay", save(render_anechoic_talker(22)), *HEAD, "--yaw", "yaw.csv")
    assert (status, output) == (2, "")
    assert cause in errors


def test_sector_is_ignored_by_option_and_by_config(save, messages, tmp_path):
    (tmp_path / "tragus.toml").write_text("ignore = [[-60, -20]]\nudp = []")
    by_option = messages(save(render_anechoic_talker(-40)), "--ignore", "-60:-20")
    assert not any(message["speech"] for message in by_option)
    assert messages("take.wav", "--config", "tragus.toml") == by_option


def test_plot_is_written_and_never_replaces_input(save, run_cli, run_expecting_input_error, tmp_path):
    name = save(render_anechoic_talker(22), r"$\odd$.wav")
    (tmp_path / "yaw.csv").write_text("t,yaw_deg\n0,90")
    assert run_cli("replay", name, *HEAD, "--yaw", "yaw.csv", "--plot", "plot.png")[0] == 0
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")
    assert "directory" in run_expecting_input_error("replay", name, *HEAD, "--plot", "nowhere/plot.png")
    (tmp_path / "link.png").symlink_to(name)
    assert "would replace the input" in run_expecting_input_error("replay", name, *HEAD, "--plot", "link.png")


def test_replay_sends_udp_messages(save, messages, message_receiver):
    assert (
        messages(save(render_anechoic_talker(22)), "--udp", message_receiver.address)
        == message_receiver.receive_pending()
    )


def test_memory_is_independent_of_file_length(save, tmp_path):
    peaks = []
    for repeats in (4, 4, 24):
        recording = Recording(tmp_path / save(np.tile(render_anechoic_talker(22), (repeats, 1))))
        localizer = Localizer("head")
        tracemalloc.start()
        assert sum(map(len, play_recording(recording, localizer))) >= BLOCK_COUNT * repeats
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.2 * peaks[1]


@pytest.mark.parametrize("text_format", ["table", "jsonl", "csv"])
def test_control_characters_in_names_do_not_reach_terminal(save, run_cli, text_format):
    save(render_anechoic_talker(22)[:2_048], "clips/valid\x1b[2J\x9b.wav")
    save(render_anechoic_talker(22)[:2_048, 0], "clips/mono\x1b]0;title\x07\n.wav")
    status, output, errors = run_cli("replay", "clips", *HEAD, "--format", text_format)
    assert status == 2
    assert r"mono\x1b]0;title\x07\n.wav is mono" in errors
    assert "valid" in output
    assert (output + errors).replace("\n", "").isprintable()
