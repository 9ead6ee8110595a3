import re

import numpy as np
import pytest
import soundfile

from support.harness import run_tragus
from tragus.geometry import compute_distance_deg, fold_deg


def test_demo_output_matches_the_ground_truth(tmp_path):
    result = run_tragus("demo", cwd=tmp_path)
    assert result.returncode == 0
    assert result.stderr == ""
    rows = [line.split() for line in result.stdout.splitlines() if re.match(r" *\d+\.\d ", line)]

    static = [row[3:5] for row in rows if row[1] == "to"]
    assert len(static) == 9
    assert all(truth == estimate == "nobody" or abs(float(truth) - float(estimate)) < 3 for truth, estimate in static)

    turning = [list(map(float, row)) for row in rows if row[1] != "to"]
    assert len(turning) == 6
    for _, truth, estimate, behind, yaw in turning[::3]:  # before the head has moved
        assert (estimate - yaw, behind) == (pytest.approx(fold_deg(truth - yaw), abs=5), pytest.approx(0.5, abs=0.1))
    assert all(
        compute_distance_deg(truth, estimate) < 5 and behind > 0.9 for _, truth, estimate, behind, _ in turning[1::3]
    )
    assert all(
        compute_distance_deg(truth, estimate) < 5 and behind < 0.1 for _, truth, estimate, behind, _ in turning[2::3]
    )


def test_demo_writes_aligned_audio_with_higher_snr(run_cli, tmp_path):
    assert run_cli("demo", "--out", tmp_path / "audio")[0] == 0
    (before, rate), (after, _) = (soundfile.read(tmp_path / f"audio/{name}.wav") for name in ("before", "after"))
    speech = slice(2 * rate, None)
    noise = slice(rate // 2, int(1.4 * rate))
    assert np.corrcoef(before[speech], after[speech])[0, 1] > 0.6
    assert after[speech].std() / after[noise].std() > 2 * before[speech].std() / before[noise].std()


def test_demo_rejects_file_as_output_directory(run_cli, tmp_path):
    (tmp_path / "taken").touch()
    status, _, errors = run_cli("demo", "--out", tmp_path / "taken")
    assert (status, "taken" in errors) == (2, True)


@pytest.mark.slow
def test_bench_times_each_stage_option_and_interface_and_rates_the_machine(run_cli):
    status, output, _ = run_cli("bench")
    rows = "no estimator", "JSON", "48 kHz", "32 samples", "in silence", "such files", "times real time"
    assert (status, [row for row in rows if row not in output]) == (0, [])
    options = re.findall(r"^  \D.*?" + 5 * r" +(\d+)" + "$", output, re.MULTILINE)
    assert len(options) == 12
    assert all(0 < int(private) < int(resident) for *_, resident, private in options)
