import json
import re
import subprocess
import sys
from dataclasses import fields

import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

from support.harness import ROOT, run_tragus
from support.sounds import RATE, render_anechoic_talker
from tragus import InputError
from tragus.audio.mixer import get_control_device
from tragus.audio.settings import Capture
from tragus.cli.config_loader import load_config
from tragus.cli.parser import parse_arguments
from tragus.service.boards import list_board_names, load_board
from tragus.service.config import Config, Odas, Osc, Serial, split_address
from tragus_training.acoustics.array_response import simulate_rigid_sphere


@pytest.fixture
def write_config(tmp_path):
    """Return a function that writes a config file, and returns the arguments that validate it."""

    def write_file(text, encoding="utf-8"):
        (tmp_path / "tragus.toml").write_text(text, encoding)
        return "run", "--check", "--config", tmp_path / "tragus.toml"

    return write_file


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("modle = 'head'", "did you mean model?"),
        ("device = 'hw:1'", "did you mean capture.device?"),
        ("[serial]\nport = 'x'\nbaudrate = 9600", "did you mean serial.baud?"),
        ("[capture]\nmodel = 'head'", "unknown key capture.model; move it above"),
        ("mount_deg = 'left'", "mount_deg"),
        ("mount_deg = nan", "mount_deg"),
        ("pair_mm = 60\nmodel = 'head'", "model and pair_mm"),
        ("model = 'head'\nhead_scale = 1.3", "0.8 to 1.2"),
        ("pair_mm = 60\nhead_scale = 1.1", "head_scale"),
        ("board = 'respeaker-2mic-v1'\nhead_scale = 1.1", "head_scale"),
        ("pair_mm = 6", "from 20 to 300"),
        ("ignore = [10, 20]", "ignore"),
        ("ignore = [[10, inf]]", "sector"),
        ("[capture]\ndelay_us = nan", "delay_us"),
        ("record_mb = 1", "record_mb"),
        ("model = 'head'\nrecord = '/dev/null/runs'\n[capture]\ndevice = '-'", "cannot record"),
        ("model = 'head'\ncontrol = '/dev/null/control'\n[capture]\ndevice = '-'", "control socket"),
        ("model = 'head'\nignore = [[10, 10]]\n[capture]\ndevice = '-'", "two different bearings"),
        ("mics_mm = [0, 29]", "mics_mm"),
        ("mics_mm = []", "2 to 8 microphones"),
        ("mics_mm = [[0, 29], [0, -29]]\npair_mm = 58", "pair_mm and mics_mm"),
        ("mics_mm = [[0, 29], [0, -29], [50, 0]]\n[capture]\nchannels = [0, 1]", "2 entries, but the geometry has 3"),
        ("mics_mm = [[0, 29], [0, -29], [50, 0]]\n[capture]\nswap = true", "reorder channels"),
        ("model = 'head'\nrear_mm = 15\n[capture]\nchannels = [0, 2]", "2 entries, but the geometry has 4"),
        ("pair_mm = 58\n[capture]\nchannels = [0, 1, 2]", "3 entries, but the geometry has 2"),
        ("udp = ['5577']", "HOST:PORT"),
        ("[capture]\nchannels = [1, 1]", "two different"),
        ("[capture]\nformat = 'S32'", "S32_LE, S24_LE"),
        ("[serial]\nbaud = 9600", "port"),
        ("[osc]\npath = 'no slash'", "/azimuth"),
        ("board = 'respeaker'", "respeaker-2mic-v1"),
        ("model = head", "line 1"),
        ("model = 'head'", "no capture device"),
        ("[capture]\ndevice = 'hw:1'", "no model"),
        ("board = 'i2s-mems'", "spacing is the builder's"),
        ("board = 'i2s-mems'\nmodel = 'mine.tflite'", "mine.tflite"),
    ],
)
def test_invalid_config_error_names_the_cause(write_config, run_expecting_input_error, text, cause):
    assert cause in run_expecting_input_error(*write_config(text))


@pytest.mark.parametrize(
    "command_line",
    [
        "replay a.wav",
        "replay a.wav a.wav",
        "replay -",
        "run --device -",
        "enroll a.wav --out own.json",
        "enroll --device fake --out own.json",
    ],
)
def test_command_that_reads_audio_requires_a_geometry(run_expecting_input_error, tmp_path, monkeypatch, command_line):
    monkeypatch.chdir(tmp_path)
    soundfile.write("a.wav", render_anechoic_talker(30), RATE)
    assert "--pair-mm" in run_expecting_input_error(*command_line.split())


def test_osc_range_without_directions_logs_a_warning(write_config, run_cli):
    assert "`directions`" in run_cli(*write_config("board = 'respeaker-2mic-v1'\n[osc]\nfirst_deg = -90"))[2]


def test_config_accepts_utf8_bom_and_rejects_utf16(write_config, run_cli, run_expecting_input_error):
    assert run_cli(*write_config("board = 'respeaker-2mic-v1'\r\n", "utf-8-sig"))[0] == 0
    assert "UTF-8" in run_expecting_input_error(*write_config("board = 'respeaker-2mic-v1'", "utf-16"))


def test_options_override_the_file_and_the_file_the_board(write_config, run_cli):
    arguments = write_config("board = 'respeaker-2mic-v1'\n[capture]\ndevice = 'hw:7'")
    assert "hw:7, with the model pair-58mm" in run_cli(*arguments)[1]
    assert "hw:8, with the model head" in run_cli(*arguments, "--device", "hw:8", "--model", "head")[1]
    mixer = (
        Config("respeaker-2mic-v1", capture=Capture(mixer={"Capture Volume": "9,9"}))
        .apply_board_defaults()
        .capture.mixer
    )
    assert (mixer["Capture Volume"], mixer["ALC Function"]) == ("9,9", "Off")


@pytest.mark.parametrize(
    ("config_line", "option", "geometry"),
    [
        ("", (), "58 mm apart"),
        ("sphere_mm = 120", (), "120 mm wide"),
        ("model = 'head'", ("--pair-mm", 80), "80 mm apart"),
        ("pair_mm = 80", ("--sphere-mm", 90), "90 mm wide"),
        ("pair_mm = 80", ("--model", "head"), "model head"),
    ],
)
def test_geometry_key_replaces_any_geometry_of_a_lower_layer(write_config, run_cli, config_line, option, geometry):
    assert geometry in run_cli(*write_config(f"board = 'respeaker-2mic-v1'\n{config_line}"), *option)[1]


@pytest.mark.parametrize("name", list_board_names())
def test_board_profile_has_equal_gains_and_agc_off(name, run_cli):
    board = load_board(name)
    for control, value in board.mixer.items():
        assert len(set(value.split(","))) == 1
        assert board.mixer[control.replace("Left", "Right").replace("LINPUT", "RINPUT")] == value
        assert control[:3] not in ("ALC", "AGC") or value.lower().startswith("off")
    assert board.unconfirmed[0] in run_cli("boards", name)[1]


def test_mixer_device_is_derived_from_the_capture_device():
    assert [get_control_device(name) for name in ("plughw:1,0", "hw:CARD=Zero,DEV=0")] == ["hw:1", "hw:CARD=Zero"]


@given(st.text("[]:.0159af/@# -\0é", max_size=20))
def test_split_address_returns_a_valid_address_or_raises_input_error(text):
    try:
        host, port = split_address(text)
    except InputError:
        return
    assert host
    assert 0 < port < 65_536


def list_imported_modules(*arguments):
    """Run a command in a new interpreter, and return the names of the modules that it loaded."""
    script = "import atexit, sys, tragus.cli; atexit.register(lambda: print(*sys.modules)); tragus.cli.main()"
    result = subprocess.run([sys.executable, "-c", script, *arguments], input="", capture_output=True, text=True)
    assert "Traceback" not in result.stderr
    return set(result.stdout.splitlines()[-1].split())


def test_help_and_control_do_not_import_numpy(tmp_path):
    assert "numpy" not in list_imported_modules("--help")
    assert "numpy" not in list_imported_modules("control", "yaw", "5", "--socket", tmp_path / "control")


def test_daemon_imports_no_other_command_and_no_workstation_package(message_receiver):
    modules = list_imported_modules("run", "--device", "-", "--model", "head", "--udp", message_receiver.address)
    assert "tragus.service.daemon" in modules
    assert not modules & {"tensorflow", "keras", "scipy.signal", "tragus_training", "tragus_convert", "alsaaudio"}
    assert not modules & {"tragus.tools", "tragus.demo", "tragus.service.runs", "tragus.cli.commands.replay"}
    assert not modules & {
        "soundfile",
        "tomllib",
        "difflib",
        "soxr",
        "subprocess",
        "tragus.beamforming.beamformer",
        "tragus.outputs.audio_pipe",
    }


@pytest.mark.parametrize(
    ("command_line", "name", "expected"),
    [
        ("run --ignore -60:-30 --ignore=-.5:10", "ignore", [(-60, -30), (-0.5, 10)]),
        ("run --delay-us -1e-05", "delay_us", -1e-5),
        ("run --mic-mm -28.6,28.6 --mic-mm=0,-5,7", "mics_mm", [(-28.6, 28.6), (0, -5, 7)]),
        ("control yaw -35", "words", ["yaw", "-35"]),
        ("control ignore -60:-30 10:20", "words", ["ignore", "-60:-30", "10:20"]),
        ("record recordings --angles -30 -7.5", "angles", [-30, -7.5]),
    ],
)
def test_negative_values_are_not_parsed_as_options(command_line, name, expected):
    assert getattr(parse_arguments(command_line.split()), name) == expected


@pytest.mark.parametrize(
    ("options", "expected_scale"),
    [((), 1.1), (("--model", "head"), 1.1), (("--head-scale", "0.9"), 0.9), (("--pair-mm", "58"), None)],
)
def test_head_scale_persists_unless_the_geometry_is_replaced(write_config, options, expected_scale):
    arguments = [*map(str, write_config("model = 'head'\nhead_scale = 1.1")), *options]
    assert load_config(parse_arguments(arguments)).head_scale == expected_scale


def test_head_scale_corrects_the_azimuth_of_a_large_head(run_cli, tmp_path):
    soundfile.write(tmp_path / "large.wav", render_anechoic_talker(50, simulate_rigid_sphere(0.19, 95, 5)), RATE)

    def measure_error_deg(*options):
        _, stdout, _ = run_cli("replay", tmp_path / "large.wav", "--model", "head", "--format", "jsonl", *options)
        messages = map(json.loads, stdout.splitlines())
        return abs(np.median([message["azimuth_deg"] for message in messages if message["speech"]]) - 50)

    assert measure_error_deg() > 6
    assert measure_error_deg("--head-scale", 1.15) < 3


def test_version_option_prints_the_version():
    assert re.fullmatch(r"tragus \d+\.\d+\.\d+\n", run_tragus("--version").stdout)


def test_missing_extra_error_names_the_extra():
    script = "import sys, tragus.cli; sys.modules['tqdm'] = None; sys.exit(tragus.cli.main(['train', 'head']))"
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.returncode == 2
    assert "[train]" in result.stderr


def test_manual_lists_every_config_key():
    manual = (ROOT / "docs/configuration.md").read_text()
    tables = {"": Config, "serial.": Serial, "osc.": Osc, "odas.": Odas}
    keys = [
        f"`{prefix}{key.name}" for prefix, table in tables.items() for key in fields(table) if key.name != "capture"
    ]
    keys += [f"`{key.name}`" for key in fields(Capture)]
    assert [key for key in keys if key not in manual] == []
