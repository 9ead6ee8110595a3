"""Direction labels from file names and CSV tables."""

import logging
from pathlib import Path

import numpy as np
import pytest

from tragus import InputError
from tragus_training.data.labels import Label, parse_azimuth_from_name, read_direction_labels, read_static_azimuths


@pytest.fixture
def parse_table(tmp_path):
    def parse_table(text):
        for name in ("a.wav", "b c.wav"):
            (tmp_path / name).touch()
        (tmp_path / "labels.csv").write_bytes(text.encode())
        return {path.name: angle for path, angle in read_static_azimuths(tmp_path).items()}

    return parse_table


@pytest.mark.parametrize(
    ("name", "angle_deg"),
    [("-30", -30), ("+7.5deg_take2", 7.5), ("az_330", -30), ("az_-45", -45), ("Left_60", 60), ("right_30_take1", -30)],
)
def test_documented_file_names_are_parsed(name, angle_deg):
    assert parse_azimuth_from_name(Path(f"{name}.wav")) == angle_deg


@pytest.mark.parametrize(
    "name",
    ["front", "bright_30deg", "minus30", "rec001", "az30_el10deg", "take2_30", "left_-30", "az-30", "20240101", "900"],
)
def test_other_file_names_are_rejected(name):
    with pytest.raises(InputError, match=name):
        parse_azimuth_from_name(Path(f"{name}.wav"))


@pytest.mark.parametrize("names", [["001"], ["007"], ["1", "2", "3"], ["17", "18"]])
def test_sequence_numbers_are_rejected(tmp_path, names):
    for name in names:
        (tmp_path / f"{name}.wav").touch()
    with pytest.raises(InputError, match="sequence number"):
        read_static_azimuths(tmp_path)


@pytest.mark.parametrize(
    "text",
    [
        "file,azimuth_deg\na.wav,-7.5\nb c.wav,30\n",
        "\ufeffFile name;Angle (°);Notes\r\na.wav;-7,5;loud, near\r\n;;\r\nb c.wav;30;\r\n",
        'My robot\'s angles,,\n,,\nElevation angle,Azimuth,File\n0,"-7,5",a.wav\n0,+30°,"b c.wav"',
        "sep=;\nfile;angle\na.wav;\N{MINUS SIGN}7.5\nb c.wav;30",
        "file\tazimuth_deg\ra.wav\t352.5\r# again\rb c.wav\t30\r",
        "file,angle,note\na.wav,-7.5,as in a.wav;3\nb c.wav,\uff13\uff10,\n",
        "file,azimuth_deg,t,elevation_deg\na.wav,-7.5,Monday,ear height\nb c.wav,30,14:05,\n./b c.wav,30,,\n",
        "file,elevation_deg,angle_deg\na.wav,10,-7.5\nb c.wav,10,30\n",
        "angle,file,temperature_deg,azimuth_rad,azimuth_deg\n1,a.wav,21,-0.13,-7.5\n2,b c.wav,21,0.52,30\n",
    ],
)
def test_spreadsheet_dialects_are_parsed(parse_table, text):
    assert parse_table(text) == {"a.wav": -7.5, "b c.wav": 30}


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("file,angle\na.wav,-7,5", "line 2: 3 cells"),
        ("title\nfile,angle\n\na.wav,left", "line 4: azimuth_deg is 'left'"),
        ("file,angle\na.wav,", "line 2"),
        ("file,angle\na.wav,1e999", "not a number"),
        ("file,angle\nz.wav,3", "no file 'z.wav'"),
        pytest.param(f"file,angle\n{'z' * 300}.wav,3", "no file", id="a long name"),
        ("file,angle\na.wav,3\na.wav,4", "two angles"),
        ("file,angle,t\na.wav,3,2\na.wav,4,1", "line 3: t must be later"),
        ("file,angle,t\na.wav,3,1.8e9\na.wav,4,1.9e9", "from the recording's start"),
        ("file,angle\n", "no recordings"),
        ("a.wav,3\n", "row of titles"),
        ("file,elevation_deg\na.wav,10", "file and azimuth_deg"),
        ("file,temperature (°C)\na.wav,21", "file and azimuth_deg"),
        ("file,azimuth (rad)\na.wav,0.5", "file and azimuth_deg"),
        ("file,azimuth\na.wav,0.52\nb c.wav,-1.57", "radians"),
        ("file,azimuth_deg,azimuth_deg\na.wav,1,2", "two columns are titled"),
        ('file,angle,note\na.wav,30,"open\nb c.wav,60,', "quotation marks"),
        ('file,angle\na.wav,7.5\nb c.wav,"1,080"', "thousands"),
    ],
)
def test_invalid_table_is_rejected(parse_table, text, expected_message):
    with pytest.raises(InputError, match=expected_message):
        parse_table(text)


def test_labels_and_unlisted_files_are_logged(parse_table, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("tragus_training"), "propagate", True)
    monkeypatch.setattr(logging.getLogger("tragus_training"), "handlers", [])
    with caplog.at_level(logging.INFO, "tragus_training"):
        parse_table("file,azimuth_deg\na.wav,330")
    assert "-30  a.wav" in caplog.text
    assert "left out: b c.wav" in caplog.text


def test_trajectory_is_interpolated_and_yaw_table_is_not_a_label_table(tmp_path):
    for name in ("a.wav", "b.wav", "walk.wav", "walk.yaw.csv"):
        (tmp_path / name).touch()
    (tmp_path / "labels.csv").write_text(
        "file,t,azimuth_deg,elevation_deg\nwalk.wav,1,170,0\na.wav,,150,20\nwalk.wav,3,-150,10\nb.wav,,-30\n"
    )
    labels = read_direction_labels(tmp_path)
    assert labels[tmp_path / "a.wav"] == Label((150,), (20,))
    assert labels[tmp_path / "b.wav"].interpolate_directions(np.array([0, 9]))[0].tolist() == [-30, -30]
    azimuths_deg, elevations_deg = labels[tmp_path / "walk.wav"].interpolate_directions(np.array([0, 2, 9]))
    assert azimuths_deg.tolist() == [170, -170, -150]
    assert elevations_deg.tolist() == [0, 5, 10]
    with pytest.raises(InputError, match=r"walk\.wav moves"):
        read_static_azimuths(tmp_path)
