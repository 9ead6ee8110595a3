import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from tragus.audio.decimator import DECIMATOR_TAPS_Q15
from tragus.estimators.peaks import decode_peak_sequence
from tragus.features.front_end import FrontEnd
from tragus.models.aperture import compute_log_aperture, load_model_for_aperture
from tragus.models.runner import Network
from tragus.models.tflite import Gating, list_bundled_models, load_model
from tragus_convert.export import export_model
from tragus_convert.golden import compute_golden_vectors
from tragus_convert.inspect import list_io_tensors
from tragus_convert.own_voice import make_example_voice
from tragus_training.learning.grid import AZIMUTHS_DEG

# This program follows "Decoding the output" in docs/fixed-point.md.
MAIN_C = """
#include <math.h>
#include <stdio.h>
#include "tragus_front_end.h"
#include "tragus_golden.h"
#include "tragus_golden_own.h"
#include "tragus_model.h"
#include "tragus_own_voice.h"
#define DUMP(name) fwrite(tragus_##name, sizeof tragus_##name, 1, fopen(#name, "wb"))
#define VALUE(index) (TRAGUS_ANSWER_SCALE * (tragus_golden_answer[block][index] - TRAGUS_ANSWER_ZERO_POINT))
enum { LAST = TRAGUS_DIRECTIONS - 1 };

static double clamp(double x, double min, double max) { return fmax(min, fmin(x, max)); }

static double compute_confidence(double logit, double angle) {
    return (1 - TRAGUS_AXIS_LOSS * clamp((fabs(angle) - 45) / 30, 0, 1)) / (1 + exp(-logit));
}

static double find_peak(int block, const double *p, int *peak_index) {
    double max_height = -1, weight = 0, angle = 0;
    for (int d = 0; d <= LAST; d++) {
        double height = p[d ? d - 1 : 0] + 2 * p[d] + p[d < LAST ? d + 1 : LAST];
        if (height > 1.0001 * max_height) max_height = height, *peak_index = d;
    }
    for (int d = fmax(*peak_index - 2, 0); d <= fmin(*peak_index + 2, LAST); d++)
        weight += p[d], angle += p[d] * (tragus_azimuths_deg[d] + 2 * VALUE(3 + 3 * d));
    return clamp(angle / weight, -90, 90);
}

int main(void) {
    DUMP(model); DUMP(golden_samples); DUMP(golden_ccf); DUMP(golden_answer); DUMP(own_null);
    DUMP(golden_talker); DUMP(golden_second_talker);
    int speech = 0, has_second = 0, age = 0, peak_index = 0;
    double angle = 0;
    for (int block = 0; block < TRAGUS_GOLDEN_UPDATES; block++) {
        double p[LAST + 1], total = 0, mass = 0, previous_angle = angle;
        for (int d = 0; d <= LAST; d++) total += p[d] = exp(VALUE(1 + 3 * d));
        angle = find_peak(block, p, &peak_index);
        for (int d = 0; d <= LAST; d++) {
            mass += p[d] / total * clamp((12.5 - fabs(tragus_azimuths_deg[d] - angle)) / 5, 0, 1);
            if (fabs(tragus_azimuths_deg[d] - angle) < 13) p[d] = 0;
        }
        age = speech && fabs(angle - previous_angle) <= 10 ? age + 1 : 1;
        int had_speech = speech;
        speech = VALUE(0) >= (speech ? TRAGUS_SPEECH_OFF : TRAGUS_SPEECH_ON);
        const float *c = tragus_calibration;
        double logit = c[0] * log((mass + 0.001) / (1.001 - mass)) + c[1] * VALUE(0) + c[2];
        logit -= TRAGUS_ONSET_PENALTY / age;
        printf("%d %f %f ", speech, speech * angle, speech * compute_confidence(logit, angle));

        double second = find_peak(block, p, &peak_index);
        logit = VALUE(2 + 3 * peak_index);
        has_second = logit > (has_second ? TRAGUS_SECOND_OFF : TRAGUS_SECOND_ON);
        has_second &= had_speech && speech && fabs(second - angle) >= 13;
        logit = TRAGUS_SECOND_SLOPE * logit + TRAGUS_SECOND_OFFSET;
        printf("%d %f %f\\n", has_second, has_second * second, has_second * compute_confidence(logit, second));
    }
}
"""
GATING = Gating(speech_on=1.2, second_on=-3.0, second_off=-4.0, second_slope=0.7, onset_penalty=1.5, axis_loss=0.2)


def check_export(directory, model):
    """Compile the exported C, check its arrays and decoded talkers against the golden vectors, and return those."""
    (directory / "main.c").write_text(MAIN_C)
    build_and_run = "gcc -std=c11 -Wall -Werror -pedantic *.c -lm && ./a.out"
    talkers = np.loadtxt(subprocess.check_output(build_and_run, shell=True, cwd=directory).splitlines())
    golden = [
        np.fromfile(directory / f"golden_{name}", np.float32).reshape(-1, 3) for name in ("talker", "second_talker")
    ]
    errors = np.abs(talkers - np.hstack(golden))
    assert (errors.max(axis=0) <= (0, 0.01, 0.001) * 2).all()
    assert np.mean(errors < 1e-3) > 0.95
    assert talkers[[10, 28, 46], 0].tolist() == [0, 1, 0]
    assert talkers[28, 1] == pytest.approx(30, abs=15)  # the golden TDOA is rounded to whole samples

    assert (directory / "model").read_bytes() == model.content
    features = FrontEnd(model.info.front_end).process(
        np.fromfile(directory / "golden_samples", np.int32).reshape(-1, 2)
    )
    assert features.ccf.tobytes() == (directory / "golden_ccf").read_bytes()
    assert Network(model).run_sequence_int8(features).tobytes() == (directory / "golden_answer").read_bytes()
    return talkers


def test_exported_c_is_sufficient_to_decode_golden_talkers(tmp_path):
    bundled = load_model("head")
    model = replace(bundled, info=replace(bundled.info, gating=GATING))  # no term has its neutral value
    export_model(model, tmp_path)
    assert check_export(tmp_path, model)[:, 3].any()


def test_aperture_and_own_voice_are_exported(run_cli, tmp_path):
    model = load_model_for_aperture("pair", 120)
    own_voice = replace(make_example_voice(model.info), level_differences_db=(4.7712,) * 256)
    own_voice.save(tmp_path / "own.json")
    assert run_cli("convert", "--pair-mm", 120, "--own-voice", tmp_path / "own.json", "--export", tmp_path)[0] == 0
    check_export(tmp_path, model)
    assert "#define TRAGUS_SIZE (16)" in (tmp_path / "tragus_model.h").read_text()  # its lags span 11.2 samples
    assert np.fromfile(tmp_path / "own_null", np.int16)[[0, 256]].tolist() == [12_288, 4_096]


def test_decimator_golden_vectors_cover_saturation():
    golden = compute_golden_vectors(load_model("head"))
    windows = np.lib.stride_tricks.sliding_window_view(golden["golden_decimator_in"].astype(int), 63, axis=1)[:, ::3]
    unsaturated = (windows @ DECIMATOR_TAPS_Q15 >> 15).T
    assert unsaturated.max() >= 2**31
    np.testing.assert_array_equal(unsaturated.clip(-(2**31), 2**31 - 1), golden["golden_decimator_out"])


@pytest.mark.slow
@pytest.mark.parametrize("name", list_bundled_models())
def test_tflite_runtime_2_14_with_numpy_1_matches_litert(name, tmp_path):
    model = load_model(name)
    features = FrontEnd(model.info.front_end).process(compute_golden_vectors(model)["golden_samples"])
    log_apertures = np.full((len(features.ccf), 1), compute_log_aperture(model.info.front_end), np.int8)
    np.savez(tmp_path / "features", size=log_apertures, **features._asdict())
    (tmp_path / "model").write_bytes(model.content)
    script = """
import numpy as np, tflite_runtime.interpreter as lite
runner, features = lite.Interpreter("model").get_signature_runner(), np.load("features.npz")
states = {n: np.zeros(d["shape"], np.int8) for n, d in runner.get_input_details().items() if "state" in n}
for row in range(len(features["ccf"])):
    inputs = {name: values[row : row + 1] for name, values in features.items() if name in runner.get_input_details()}
    outputs = runner(**inputs, **states)
    states = {name: outputs["next_" + name] for name in states}
    print(*outputs["answer"][0])
"""
    uv_arguments = ["run", "--no-project", "--isolated", "--python", "3.11", "--with", "tflite-runtime==2.14.0,numpy<2"]
    lines = subprocess.check_output(
        [Path(sys.executable).with_name("uv"), *uv_arguments, "python", "-c", script], cwd=tmp_path
    )
    legacy_codes = np.loadtxt(lines.splitlines())
    litert_codes = Network(model).run_sequence_int8(features)
    tensor = next(tensor for tensor in list_io_tensors(model) if tensor.name == "answer")
    peak_sequences = [
        decode_peak_sequence((codes - float(tensor.zero_point)) * tensor.scale, AZIMUTHS_DEG)
        for codes in (litert_codes, legacy_codes)
    ]
    peak_pairs = zip(*peak_sequences, strict=True)
    differences_deg = [abs(first.main_deg - second.main_deg) for first, second in peak_pairs if first.speech_logit > 1]
    mean_code_difference = np.abs(legacy_codes - litert_codes).mean()
    print(f"{name}: mean differences of {mean_code_difference:.2f} int8 steps and {np.mean(differences_deg):.2f} deg")
    assert mean_code_difference < 1.5
    assert np.mean(differences_deg) < 0.5
