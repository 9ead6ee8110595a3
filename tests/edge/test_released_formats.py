"""Files that earlier releases wrote open whole, and give the results that those releases gave."""

import json
import shutil

import numpy as np
import pytest
import soundfile
from scipy.signal import fftconvolve

from support.heads import simulate_hrirs
from support.sounds import DATA_DIRECTORY, make_silence, read_dry_speech, render_recording, spatialize_source
from tragus import Localizer, OwnVoice
from tragus.demo import RECORDING
from tragus.geometry import to_angles_deg
from tragus.models.description import encode_description
from tragus.models.loading import load_any_model


@pytest.mark.parametrize(
    ("file_name", "expected_deg"),
    [("format1.tflite", [51.7, 51.5, -22.3, 7.3, None]), ("format2.tflite", [52.1, 51.9, -23.1, 7.1, None])],
)
def test_network_of_older_format_gives_released_azimuths(file_name, expected_deg):
    estimates = Localizer(DATA_DIRECTORY / file_name).process(soundfile.read(RECORDING)[0])
    assert [estimate.azimuth_deg for estimate in estimates[40:161:30]] == pytest.approx(expected_deg, abs=0.5)


def test_3d_archive_keeps_its_description_and_arrays():
    model = load_any_model(DATA_DIRECTORY / "spatial_0.4.1.npz")
    with np.load(DATA_DIRECTORY / "spatial_0.4.1.npz") as archive:
        assert json.loads(json.dumps(encode_description(model.info))) == json.loads(archive["description"].tobytes())
        np.testing.assert_array_equal(model.directions, archive["directions"])
        np.testing.assert_array_equal(model.responses, archive["responses"])


@pytest.mark.parametrize("template_index", [10, 33, 61])
def test_3d_archive_localizes_talker_at_template_direction(template_index):
    model = load_any_model(DATA_DIRECTORY / "spatial_0.4.1.npz")
    direction = model.directions[template_index].astype(float)
    speech = fftconvolve(read_dry_speech()[None], simulate_hrirs(direction[None])[0], axes=1).T
    estimate = Localizer(model).process(render_recording(make_silence(0.5), speech))[-5]
    assert (estimate.azimuth_deg, estimate.elevation_deg) == pytest.approx(to_angles_deg(*direction), abs=0.5)


def test_own_voice_file_round_trips_and_suppresses_its_source(tmp_path):
    path = DATA_DIRECTORY / "own_voice_0.4.1.json"
    OwnVoice.load(path).save(tmp_path / "own.json")
    assert (tmp_path / "own.json").read_bytes() == path.read_bytes()
    estimates = Localizer("head", own_voice=path).process(
        render_recording(make_silence(0.5), spatialize_source(read_dry_speech(), 0))
    )
    assert all(estimate.own_voice and not estimate.speech for estimate in estimates[14:])


def test_recorded_run_replays_to_released_messages(run_cli, tmp_path):
    """Replay a run with an own voice, two streams, a gap and each command. messages.json is what the daemon sent."""
    shutil.unpack_archive(DATA_DIRECTORY / "recorded_run_0.4.1.zip", tmp_path)
    expected = json.loads((tmp_path / "messages.json").read_text())
    status, output, errors = run_cli("replay", tmp_path / "runs", "--format", "jsonl")
    assert status == 0, errors
    actual = [json.loads(line) for line in output.splitlines()]
    for key in ("seq", "t", "state", "speech", "own_voice", "yaw_deg", "ignored"):
        assert [message.get(key) for message in actual] == [message.get(key) for message in expected], key
    expected_deg = [message["azimuth_deg"] for message in expected]
    assert [message["azimuth_deg"] for message in actual] == pytest.approx(expected_deg, abs=1)
    assert any(expected_deg)
