import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tragus import InputError
from tragus.demo import RECORDING
from tragus.models.tflite import list_bundled_models, load_model, parse_model, write_checksum


@pytest.mark.parametrize(
    ("corrupt_model", "message"),
    [
        (lambda content: b"RIFF" * 99, "not a TFLite file"),
        (lambda content: b"PK\3\4" * 99, "not a 3-D model"),
        (lambda content: content[:40], "cut short"),
        (lambda content: content.replace(b"TRAGUS-MODEL", b"OTHER--MODEL"), "not made by"),
        (lambda content: content[:-100], "damaged"),
        (lambda content: re.sub(rb"format=\d", b"format=9", content), "upgrade"),
        (lambda content: write_checksum(content.replace(b'"bands": 32', b'"bands": 31')), "does not match"),
        (lambda content: write_checksum(content.replace(b'"kind": "compact"', b'"kind": "\\ud800"')), "kind must be"),
    ],
)
def test_corrupt_or_foreign_model_is_rejected(run_expecting_input_error, tmp_path, corrupt_model, message):
    (tmp_path / "model").write_bytes(corrupt_model(load_model("head").content))
    assert message in run_expecting_input_error("replay", RECORDING, "--model", tmp_path / "model")


@given(st.integers(0, 10**9), st.integers(0, 7))
def test_any_flipped_bit_is_detected(byte_index, bit_index):
    content = bytearray(load_model("head").content)
    content[byte_index % len(content)] ^= 1 << bit_index
    with pytest.raises(InputError):
        parse_model(bytes(content), "model")


@pytest.mark.parametrize("name", list_bundled_models())
def test_bundled_model_is_under_256_kb_and_stores_its_recipe(name):
    model = load_model(name)
    assert len(model.content) <= 256_000
    assert model.info.name == name
    assert model.info.training["recipe"]["name"] == name
