"""The card and its mixer, through the real ALSA library and `amixer`."""

import json
import logging
import subprocess
import sys

import numpy as np
import pytest

from support.harness import TIMEOUT_S
from tragus.audio import mixer
from tragus.service.boards import list_board_names, load_board

RATE = 48_000
RAMP = np.repeat(np.arange(4 * RATE, dtype=np.int32)[:, None], 2, axis=1)

# ALSA reads its configuration once per process, so each card needs a subprocess.
READER_SCRIPT = """
import json
from tragus.audio import capture
from tragus.audio.card import Card, OverrunError
from tragus.audio.settings import Capture

class CountingCard(Card):
    fill_count = 0

    def _fill_block(self):
        self.fill_count += 1
        return super()._fill_block()

capture.Card = CountingCard
card = capture.open_card(Capture("fake", 48_000, "S32_LE", mixer={"ADMAIF1 Mux": "I2S2"}))
blocks = []
while len(blocks) < 4:
    try:
        blocks.append(card.read_block(30)[:, 0].tolist())
    except OverrunError:  # this machine is busy
        blocks.clear()
        card.fill_count = 0
print(json.dumps({"buffer_s": card.buffer_s, "blocks": blocks, "fill_count": card.fill_count}))
"""


def read_blocks(fake_card):
    return json.loads(
        subprocess.check_output([sys.executable, "-c", READER_SCRIPT], env=fake_card.environment, timeout=TIMEOUT_S)
    )


@pytest.fixture
def controls(fake_card, monkeypatch):
    """A mixer, as a directory with one file per control."""
    fake_card = fake_card(RAMP[:10])
    monkeypatch.setenv("ALSA_CONFIG_PATH", fake_card.environment["ALSA_CONFIG_PATH"])
    for name in ("ADC Mic Bias", "PGA Gain Left", "PGA Gain Right", "ALC Switch"):
        (fake_card.directory / "mixer" / name).write_text("0")
    return fake_card.directory / "mixer"


@pytest.fixture
def warnings(monkeypatch):
    messages = []
    monkeypatch.setattr(
        logging.getLogger(mixer.__name__), "warning", lambda text, *values: messages.append(text % values)
    )
    return messages


@pytest.mark.parametrize(("quirk", "buffer_s"), [("none", 0.256), ("restless", 0.256), ("tegra", 8 * 512 / RATE)])
def test_card_returns_whole_blocks_with_few_wakeups_and_maximum_buffer(fake_card, quirk, buffer_s):
    fake_card = fake_card(RAMP, RATE, "S32_LE")
    fake_card.set_fault(quirk)
    (fake_card.directory / "mixer/ADMAIF1 Mux").write_text("0")
    result = read_blocks(fake_card)
    assert result["buffer_s"] == pytest.approx(buffer_s)
    assert np.shape(result["blocks"]) == (4, 3_072)
    assert set(np.diff(np.ravel(result["blocks"])) % len(RAMP)) == {1}
    assert result["fill_count"] <= 4 * 6


def test_hifiberry_profile_enables_microphone_bias(controls, warnings):
    mixer.apply_settings("fake", load_board("hifiberry-dacplusadc-pro").mixer)
    assert [(controls / name).read_text() for name in ("ADC Mic Bias", "PGA Gain Left")] == ["1", "64"]
    assert warnings == []


@pytest.mark.parametrize(
    ("name", "value", "warning"),
    [
        ("ADC Mic Bias", "on", "it is 'Mic Bias off', and its choices are 'Mic Bias off', 'Mic Bias on'"),
        ("PGA Gain Left", "300", "did not take 300: it is 255"),
        ("Missing", "1", "could not set"),
        ("PGA Gain Left", "1\ncset name='ALC Switch' on", "did not take"),
    ],
)
def test_rejected_control_is_logged_and_others_are_set(controls, warnings, name, value, warning):
    mixer.apply_settings("fake", {name: value, "PGA Gain Right": "50%"})
    assert len(warnings) == 1
    assert warning in warnings[0]
    assert (controls / "PGA Gain Right").read_text() == "128"
    assert mixer.find_enabled_agc_controls("fake") == []


def test_enabled_agc_is_detected(controls, warnings):
    mixer.apply_settings("fake", {"ALC Switch": "1"})
    assert mixer.find_enabled_agc_controls("fake") == ["ALC Switch"]
    assert warnings == []


@pytest.mark.parametrize(
    ("device", "control"),
    [
        ("dsnoop:CARD=APE,DEV=0,RATE=48000", "hw:CARD=APE"),
        ('plug:"dsnoop:DEV=0,CARD=Zero"', "hw:CARD=Zero"),
        ("plughw:1,0", "hw:1"),
        ("dsnoop:Zero", "hw:Zero"),
        ("pipewire", "pipewire"),
    ],
)
def test_control_device_of_pcm_name(device, control):
    assert mixer.get_control_device(device) == control


@pytest.mark.parametrize("name", [name for name in list_board_names() if load_board(name).device])
def test_profile_device_is_valid_dsnoop_name(name):
    device = load_board(name).device
    assert device.startswith("dsnoop:CARD=")
    absent = device.replace("CARD=", "CARD=absent")
    stderr = subprocess.run(["arecord", "-D", absent, "-s", "1"], capture_output=True, text=True).stderr
    assert "No such device" in stderr  # and not "Invalid argument"
