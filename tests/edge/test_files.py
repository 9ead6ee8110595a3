import pytest

from tragus import InputError
from tragus._support.files import check_distinct, format_path


@pytest.fixture
def directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "clips").mkdir()
    (tmp_path / "clips/a.wav").touch()
    (tmp_path / "alias").symlink_to("clips")
    (tmp_path / "soft.wav").symlink_to("clips/a.wav")
    (tmp_path / "hard.wav").hardlink_to("clips/a.wav")
    return tmp_path


@pytest.mark.parametrize("output", ["clips/../clips/a.wav", "alias/a.wav", "soft.wav", "hard.wav", "new/../soft.wav"])
def test_output_that_aliases_input_is_rejected(directory, output):
    with pytest.raises(InputError, match="would replace the input"):
        check_distinct([output], [directory / "clips/a.wav"])


def test_nonexistent_outputs_are_compared_by_real_path(directory):
    check_distinct(["clips/new/b", "clips/b", "b", None], ["clips/a.wav", "soft.wav", None])
    with pytest.raises(InputError, match="would replace the other output"):
        check_distinct(["clips/new/b", "alias/new/b"])


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("a\x1b[2J\r\n\x9b\u202e.wav", r"a\x1b[2J\r\n\x9b\u202e.wav"),
        ("caf\udce9.wav", "caf\N{REPLACEMENT CHARACTER}.wav"),
        ("会議\N{IDEOGRAPHIC SPACE}é.wav", "会議\N{IDEOGRAPHIC SPACE}é.wav"),
    ],
    ids=["control characters", "invalid UTF-8", "printable"],
)
def test_format_path_escapes_only_unsafe_characters(name, expected):
    assert format_path(name) == expected
