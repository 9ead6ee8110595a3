"""The boundary of the compiled extension: argument checks, crash resistance, and the errors of an unusable build."""

import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tragus
from support.entry_points import get_array_specs, get_scalar_types, list_entry_points, make_zero_arguments
from support.harness import ROOT, run_tragus
from tragus._support.kernel import Dimension, load_extension
from tragus._support.kernel_manifest import find_stale_file
from tragus.demo import RECORDING

ENTRY_POINTS = list_entry_points()
REPLAY_ARGUMENTS = "replay", RECORDING, "--model", "head"
CHECK_ARGUMENTS = "run", "--check", "--device", "-", "--model", "head"  # the installer relies on it

for_each_entry_point = pytest.mark.parametrize("entry_point", ENTRY_POINTS.values(), ids=ENTRY_POINTS)


def make_read_only(array):
    return np.frombuffer(array.tobytes(), array.dtype).reshape(array.shape)


def make_strided(array):
    return np.stack([array, array], axis=-1)[..., 0]


def make_unaligned(array):
    return np.zeros(array.nbytes + 1, np.uint8)[1:].view(array.dtype).reshape(array.shape)


def list_invalid_arrays(array, spec):
    """Return (description, array, exception type) for each way in which an argument can differ from `spec`."""
    variants = [
        ("None", None, TypeError),
        ("a buffer", bytearray(array.nbytes), TypeError),
        ("another dtype", np.zeros(array.shape, f"V{array.itemsize}"), TypeError),
        ("one more axis", array[None], ValueError),
        ("one axis less", array[0, ...], ValueError),
        ("read-only", make_read_only(array), ValueError),
    ]
    if array.itemsize > 1:
        variants += [("byte-swapped", array.view(array.dtype.newbyteorder()), TypeError)]
        variants += [("unaligned", make_unaligned(array), ValueError)]
    if array.size > 1:
        variants += [("strided", make_strided(array), ValueError)]
    if sum(length > 1 for length in array.shape) > 1:
        variants += [("Fortran order", np.asfortranarray(array), ValueError)]
    for axis_index, axis in enumerate(spec.shape):
        min_length, max_length = (axis.min_length, axis.max_length) if isinstance(axis, Dimension) else (axis, axis)
        for length in (min_length - 1, max_length + 1):
            if 0 <= length < sys.maxsize:
                shape = (*array.shape[:axis_index], length, *array.shape[axis_index + 1 :])
                variants += [(f"shape {shape}", np.zeros(shape, array.dtype), ValueError)]
    return variants


def get_exception(entry_point, arguments):
    try:
        entry_point(*arguments.values())
    except Exception as error:
        return error
    return None


def test_build_is_current_and_exports_exactly_the_entry_points():
    assert find_stale_file() is None
    assert {name for name in vars(load_extension()) if name.startswith("tragus_")} == set(ENTRY_POINTS)
    assert len(ENTRY_POINTS) > 10


@for_each_entry_point
def test_invalid_array_is_rejected_by_name(entry_point):
    arguments = make_zero_arguments(entry_point)
    accepted = []
    for name, spec in get_array_specs(entry_point).items():
        for description, array, exception_type in list_invalid_arrays(arguments[name], spec):
            error = get_exception(entry_point, arguments | {name: array})
            if not (isinstance(error, exception_type) and str(error).startswith(f"{name} ")):
                accepted.append((name, description))
    assert accepted == []


@for_each_entry_point
def test_shared_dimension_must_have_one_length(entry_point):
    arguments = make_zero_arguments(entry_point)
    specs = get_array_specs(entry_point)
    axes = [axis for spec in specs.values() for axis in spec.shape if isinstance(axis, Dimension)]
    for name, spec in specs.items():
        for axis_index, axis in enumerate(spec.shape):
            if axes.count(axis) > 1:
                shape = list(arguments[name].shape)
                shape[axis_index] += 1
                with pytest.raises(ValueError, match="does not match"):
                    entry_point(*(arguments | {name: np.zeros(shape, spec.dtype)}).values())


@for_each_entry_point
def test_non_numeric_scalar_is_rejected(entry_point):
    """Leave out `bool` parameters, which take any object by its truth value, as Python does."""
    arguments = make_zero_arguments(entry_point)
    accepted = [
        (name, value)
        for name, scalar_type in get_scalar_types(entry_point).items()
        if scalar_type is not bool
        for value in (None, "text", [1.0], np.zeros(2))
        if not isinstance(get_exception(entry_point, arguments | {name: value}), TypeError | ValueError)
    ]
    assert accepted == []


@for_each_entry_point
def test_wrong_argument_count_is_rejected(entry_point):
    arguments = list(make_zero_arguments(entry_point).values())
    for invalid_arguments in ([], arguments[:-1], [*arguments, 0]):
        with pytest.raises((TypeError, ValueError)):
            entry_point(*invalid_arguments)


@pytest.mark.parametrize("scenario", ["scalars", "api"])
def test_extreme_values_do_not_crash_the_process(scenario):
    command = [sys.executable, "-W", "error", "-m", "support.entry_points", scenario]
    result = subprocess.run(command, cwd=ROOT / "tests", capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, (result.stdout.splitlines()[-1:], result.stderr)


def assert_installation_error(result, message):
    assert (result.returncode, result.stderr.count("\n")) == (1, 1), result.stderr
    assert result.stderr.startswith("tragus: ")
    assert message in result.stderr


@pytest.mark.parametrize(
    ("pattern", "corrupt_file"),
    [
        ("dsp/noise.py", lambda path: path.write_text(path.read_text() + "# edited\n")),
        ("framing.py", lambda path: path.write_text(path.read_text() + "# edited\n")),
        ("_support/_kernels.json", Path.unlink),
        ("_support/_kernels.json", lambda path: path.write_bytes(b"")),
        ("_support/_kernels.*.so", Path.unlink),
        ("_support/_kernels.*.so", lambda path: path.write_bytes(b"")),
    ],
    ids=["edited kernel", "edited constants", "no manifest", "empty manifest", "no extension", "empty extension"],
)
def test_stale_or_missing_build_gives_one_line_of_advice(tmp_path, pattern, corrupt_file):
    package_directory = shutil.copytree(Path(tragus.__file__).parent, tmp_path / "tragus")
    for path in package_directory.glob(pattern):
        corrupt_file(path)
    result = run_tragus(*REPLAY_ARGUMENTS, env=os.environ | {"PYTHONPATH": str(tmp_path)})
    assert_installation_error(result, "run `make` in the checkout, or install Tragus again")


@pytest.mark.skipif(platform.machine() != "x86_64", reason="only x86-64 builds need more than the baseline")
@pytest.mark.parametrize("arguments", [REPLAY_ARGUMENTS, CHECK_ARGUMENTS], ids=["replay", "run --check"])
def test_cpu_without_avx2_gives_one_line(arguments):
    feature = "X86_V3" if np.lib.NumpyVersion(np.__version__) >= "2.4.0" else "AVX2"
    result = run_tragus(*arguments, stdin=subprocess.DEVNULL, env=os.environ | {"NPY_DISABLE_CPU_FEATURES": feature})
    assert_installation_error(result, "lacks AVX2")


@pytest.mark.parametrize(
    "statement",
    ["tragus.Localizer('head', 48_000).process(numpy.ones((9_999, 2)))", "assert main(sys.argv[1:]) == 0"],
    ids=["Localizer", "daemon"],
)
def test_numba_is_never_imported(statement, message_receiver, tmp_path):
    for name in ("numba", "llvmlite"):  # so that an optional import shows even where they are not installed
        (tmp_path / f"{name}.py").touch()
    script = f"""
import sys, numpy, tragus
from tragus.cli import main
{statement}
assert "tragus._support._kernels" in sys.modules
assert not sys.modules.keys() & {{"numba", "llvmlite"}}
"""
    arguments = ["run", "--device", "-", "--model", "head", "--udp", message_receiver.address]
    subprocess.run([sys.executable, "-c", script, *arguments], input=bytes(2**16), cwd=tmp_path, check=True)
