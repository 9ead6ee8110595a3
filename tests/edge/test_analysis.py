import csv

import numpy as np
import pytest
import soundfile
import soxr

from support.harness import ROOT
from support.sounds import RATE, render_anechoic_talker
from tragus import InputError, Localizer, analyze
from tragus.audio.samples import to_q31
from tragus.features.front_end import FrontEnd


def test_columns_equal_replay_csv(tmp_path, run_cli):
    soundfile.write(tmp_path / "a.wav", soxr.resample(render_anechoic_talker(30), RATE, 44_100), 44_100)
    (tmp_path / "yaw.csv").write_text("t,yaw_deg\n0,40\n")
    options = "--yaw", tmp_path / "yaw.csv", "--sphere-mm", 166, "--probabilities", "--format", "csv"
    rows = list(csv.DictReader(run_cli("replay", tmp_path / "a.wav", *options)[1].splitlines()))
    columns = analyze(tmp_path / "a.wav", sphere_mm=166, yaw=[(0, 40)])

    assert np.nanmedian(columns["bearing_deg"]) == pytest.approx(70, abs=3)
    for name in ("t", "azimuth_deg", "bearing_deg", "confidence", "target_deg", "utterance_end"):
        np.testing.assert_array_equal(columns[name], [float(row[name] or "nan") for row in rows])
    assert columns["speech"].tolist() == [row["speech"] == "true" for row in rows]
    assert columns["id"].tolist() == [int(row["id"] or 0) for row in rows]
    assert columns["state"].tolist() == [row["state"] for row in rows]
    printed = [[float(row[f"p{angle:+g}"] or "nan") for angle in columns["azimuths_deg"]] for row in rows]
    np.testing.assert_allclose(columns["probabilities"], printed, atol=1e-6)


def test_features_equal_front_end_output():
    audio = to_q31(render_anechoic_talker(-40))
    columns = analyze(np.hstack([audio * 0, audio]), "head", sample_rate=RATE, channels=(2, 3))
    expected = FrontEnd(Localizer("head").model.info.front_end).process(audio)
    for name, values in expected._asdict().items():
        np.testing.assert_array_equal(columns[name], values)
    assert columns["ccf"].shape[1:3] == (len(columns["lags_us"]), len(columns["bands_hz"]))
    speech_probabilities = columns["probabilities"][columns["speech"]].mean(axis=0)
    assert columns["azimuths_deg"][speech_probabilities.argmax()] == pytest.approx(-40, abs=5)


@pytest.mark.parametrize(
    ("audio", "options", "cause"),
    [
        (np.zeros((RATE, 2)), {}, "sample_rate"),
        (np.zeros((2, RATE)), {"sample_rate": RATE}, r"\(samples, channels\)"),
        (np.zeros((100, 2)), {"sample_rate": RATE}, "too short"),
        (np.zeros((RATE, 2)), {"sample_rate": RATE, "yaw": [1, 2, 3]}, "rows of"),
        (np.zeros((RATE, 2)), {"sample_rate": RATE, "yaw": [(1, 0), (0, 0)]}, "order of time"),
        ("nowhere.wav", {}, "does not exist"),
    ],
    ids=range(6),
)
def test_invalid_input_raises_input_error(audio, options, cause):
    with pytest.raises(InputError, match=cause):
        analyze(audio, "head", **options)


def test_documented_example_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    blocks = (ROOT / "docs/python.md").read_text().split("```")
    exec(next(block for block in blocks if "import analyze" in block).removeprefix("python"), {})
    with np.load("columns.npz") as results:
        assert len(results["t"]) == len(results["ccf"]) == len(results["probabilities"]) > 100
