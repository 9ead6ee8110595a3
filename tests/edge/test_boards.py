import json

import numpy as np
import pytest
import soundfile

from support.array_rooms import render_array
from support.doctor import parse_problems, run_doctor_on_card, write_clips
from support.sounds import RATE
from tragus.geometry import compute_distance_deg, to_unit_vector
from tragus.service.boards import list_board_names, load_board

# For each board: its card's channel count, the radius in mm, and the azimuth of each microphone's channel.
CIRCULAR_BOARDS = {
    "respeaker-4mic": (4, 40.5, {0: 180, 1: 90, 2: 0, 3: -90}),
    "respeaker-6mic": (8, 46.3, {0: 120, 1: 180, 2: -120, 3: -60, 4: 0, 5: 60}),
    "respeaker-usb-4mic": (6, 32, {1: 180, 2: -90, 3: 0, 4: 90}),
    "respeaker-xvf3800": (6, 46.7, {2: -45, 3: 45, 4: 135, 5: -135}),
}
CARDS = {
    name: (count, {channel: radius_mm * np.array(to_unit_vector(deg)) for channel, deg in azimuths_deg.items()})
    for name, (count, radius_mm, azimuths_deg) in CIRCULAR_BOARDS.items()
}
CARDS["playstation-eye"] = (4, {0: (0, -31), 2: (0, -10.3), 1: (0, 10.3), 3: (0, 31)})


def render_card(name, azimuth_deg):
    """Return every channel of the card. Those that are not microphones have a late mix of the microphones."""
    channel_count, positions_mm = CARDS[name]
    microphones = render_array(positions_mm.values(), azimuth_deg)
    audio = np.tile(np.roll(microphones.mean(axis=1, keepdims=True), 800), channel_count)
    audio[:, list(positions_mm)] = microphones
    return audio


@pytest.mark.parametrize("name", CARDS)
def test_array_profile_selects_the_microphones_and_gives_the_azimuth(run_cli, tmp_path, name):
    azimuth_deg = 35 if name == "playstation-eye" else 125
    soundfile.write(tmp_path / "card.wav", render_card(name, azimuth_deg), RATE)
    (tmp_path / "tragus.toml").write_text(f'board = "{name}"')
    _, output, _ = run_cli("replay", tmp_path / "card.wav", "--format", "jsonl", "--config", tmp_path / "tragus.toml")
    azimuths_deg = [message["azimuth_deg"] for message in map(json.loads, output.splitlines()) if message["speech"]]
    assert compute_distance_deg(np.median(azimuths_deg), azimuth_deg) < 5


@pytest.mark.parametrize("name", [*CARDS, "reachy-mini"])
def test_array_profile_describes_its_zero_direction_and_its_channels(run_cli, name):
    _, output, _ = run_cli("boards", name)
    assert "0 degrees is" in output
    assert "Channels: " in output
    assert "--pair-mm" not in output


@pytest.mark.parametrize("name", list_board_names())
def test_profile_device_agrees_with_its_rate_and_format(name):
    board = load_board(name)
    assert board.rate is None or f"RATE={board.rate}" in board.device
    assert board.format is None or f"FORMAT={board.format}" in board.device


@pytest.mark.parametrize("command", [("run", "--check"), ("doctor", "--clip", "ahead", "a", "--clip", "left", "b")])
def test_profile_without_positions_asks_for_them(run_expecting_input_error, command):
    assert "give --mic-mm=0,Y for each" in run_expecting_input_error(*command, "--board", "reachy-mini")


def test_profile_without_positions_accepts_them(run_cli):
    geometry = [f"--mic-mm=0,{y}" for y in (-48, -16, 16, 48)]
    assert run_cli("run", "--check", "--board", "reachy-mini", *geometry)[0] == 0


def test_doctor_names_a_processed_channel_of_the_board(run_cli, tmp_path):
    clips = {"ahead": render_card("respeaker-usb-4mic", 0), "left": render_card("respeaker-usb-4mic", 90)}
    arguments = "doctor", "--board", "respeaker-usb-4mic", *write_clips(tmp_path, clips)
    assert run_cli(*arguments)[0] == 0
    by_profile, by_sound = parse_problems(run_cli(*arguments, "--channels", "0,1,2,3")[1])
    assert by_profile.startswith("channel 0 is processed")
    assert by_sound.startswith("microphone 0 is processed")


def test_doctor_names_the_firmware_if_the_raw_channels_are_silent(fake_card):
    audio = render_card("respeaker-xvf3800", 0) * (1, 1, 0, 0, 0, 0)
    audio_by_prompt = {"straight ahead": audio, "own left": audio}
    status, output = run_doctor_on_card(fake_card(audio), audio_by_prompt, "--board", "respeaker-xvf3800")
    assert (status, parse_problems(output)) == (1, ["every channel is dead."])
    assert "16k6ch USB firmware" in output
