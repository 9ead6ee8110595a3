"""Enumerates the compiled entry points, and stresses them. Run as a module, so that a crash ends only that process.

python -m support.entry_points scalars | api
"""

import inspect
import math
import sys
from contextlib import suppress
from importlib import import_module
from itertools import product
from pathlib import Path

import numpy as np
import soundfile

import tragus
from support.sounds import DATA_DIRECTORY
from tragus._support import kernel
from tragus.demo import RECORDING

EXTREME_SCALARS = {
    bool: [False, True],
    int: [0, -1, 2**31, -(2**31) - 1, 2**63 - 1, -(2**63)],
    float: [0.0, -1.0, 5e-324, 2.0**31, 2.0**63, -(2.0**63), 1e308, -1e308, math.inf, -math.inf, math.nan],
}
GEOMETRIES = [
    {"model": "head", "own_voice": DATA_DIRECTORY / "own_voice_0.4.1.json", "probabilities": True},
    {"model": "head", "head_scale": 1.2, "rear_mm": 25, "delay_us": -1_000},
    {"model": DATA_DIRECTORY / "format1.tflite"},
    {"model": DATA_DIRECTORY / "spatial_0.4.1.npz"},
    {"pair_mm": 20, "delay_us": 1_000},
    {"sphere_mm": 300, "mount_deg": -1e300},
    {"mics_mm": [[0, 0], [0, 20], [20, 0]]},
    {"mics_mm": list(product((-80, 80), repeat=3))},
]


def list_entry_points():
    """Return every function that `entry_point` decorates, by its exported symbol."""
    package_directory = Path(tragus.__file__).parent
    entry_points = {}
    for path in sorted(package_directory.rglob("*.py")):
        if "\n@entry_point(" in path.read_text(encoding="utf-8"):
            module = import_module(".".join(path.relative_to(package_directory.parent).with_suffix("").parts))
            for function in vars(module).values():
                if inspect.isfunction(function) and function.__code__.co_name == "call_compiled":
                    entry_points[kernel.get_symbol_name(function)] = function
    return entry_points


def get_array_specs(entry_point):
    return inspect.getclosurevars(entry_point).nonlocals["specs"]


def get_scalar_types(entry_point):
    parameters = list(inspect.signature(entry_point).parameters.values())
    return {parameter.name: parameter.annotation for parameter in parameters[len(get_array_specs(entry_point)) :]}


def make_zero_arguments(entry_point):
    """Return arguments that pass the checks, by name. A variable axis has its minimum length, and at least 2."""
    arguments = {}
    for name, spec in get_array_specs(entry_point).items():
        shape = [max(axis.min_length, 2) if isinstance(axis, kernel.Dimension) else axis for axis in spec.shape]
        arguments[name] = np.zeros(shape, spec.dtype)
    return arguments | {name: scalar_type() for name, scalar_type in get_scalar_types(entry_point).items()}


def read_speech(channel_count):
    speech = soundfile.read(RECORDING, 40 * 1_024, dtype="int32")[0]
    return np.stack([np.roll(speech[:, channel % 2], channel // 2) for channel in range(channel_count)], axis=1)


def record_arguments(entry_points):
    """Run every geometry, and return a copy of the last arguments of each entry point that this reaches."""
    extension = kernel.load_extension()
    recorded = {}

    def wrap_symbol(symbol, compiled):
        def record_call(*arguments):
            recorded[symbol] = arguments
            return compiled(*arguments)

        return record_call

    for symbol in entry_points:
        setattr(extension, symbol, wrap_symbol(symbol, getattr(extension, symbol)))
    for geometry in GEOMETRIES:
        localizer = tragus.Localizer(**geometry)
        for yaw_deg, chunk in enumerate(np.array_split(read_speech(localizer.channel_count), 20)):
            localizer.yaw(3 * yaw_deg)
            localizer.process(chunk)
    return dict(recorded)


def run_extreme_scalars():
    """Give every extreme value to each scalar, and to all of one type at once, with zeroed and with real arrays."""
    entry_points = list_entry_points()
    recorded = record_arguments(entry_points)
    for symbol, entry_point in entry_points.items():
        zero_arguments = make_zero_arguments(entry_point)
        scalar_types = get_scalar_types(entry_point)
        groups = [([name], scalar_type) for name, scalar_type in scalar_types.items()]
        groups += [([name for name in scalar_types if scalar_types[name] is kind], kind) for kind in EXTREME_SCALARS]
        real_arguments = dict(zip(zero_arguments, recorded.get(symbol, zero_arguments.values()), strict=True))
        for arguments, (names, scalar_type) in product((zero_arguments, real_arguments), groups):
            for value in EXTREME_SCALARS[scalar_type]:
                print(symbol, names, value, flush=True)
                copies = {
                    name: item.copy() if isinstance(item, np.ndarray) else item for name, item in arguments.items()
                }
                with suppress(ValueError, ArithmeticError):
                    entry_point(*(copies | dict.fromkeys(names, value)).values())


def make_extreme_signals(channel_count):
    shape = (10 * 1_024, channel_count)
    indices = np.arange(shape[0])[:, None] + np.arange(channel_count)
    rng = np.random.default_rng(0)
    limits = np.array([-(2**31), 2**31 - 1], np.int32)
    return {
        "digital silence": np.zeros(shape, np.int32),
        "full-scale noise": rng.choice(limits, shape),
        "negative full scale": np.full(shape, limits[0]),
        "Nyquist frequency": limits[indices % 2],
        "square wave": limits[indices // 40 % 2],
        "one step": rng.integers(-1, 2, shape, np.int32),
        "one live channel": rng.choice(limits, shape) * (np.arange(channel_count) == 0),
        "float overload": rng.choice([-8.0, 8.0, 5e-324], shape),
        "no samples": np.zeros((0, channel_count)),
    }


def run_extreme_inputs():
    """Run valid but extreme audio and reports through every geometry, and check that each estimate is finite."""
    extreme_angles_deg = [1e300, -1e300, 5e-324, 2.0**63, -180.0, 0.0, 359.9999999999999, -1e-20, 90.0]
    for index, geometry in enumerate(GEOMETRIES):
        localizer = tragus.Localizer(sample_rate=(16_000, 48_000)[index % 2], **geometry)
        speech = read_speech(localizer.channel_count)[20 * 1_024 :].repeat((1, 3)[index % 2], axis=0)
        signals = make_extreme_signals(localizer.channel_count)
        for (name, signal), angle_deg in zip(signals.items(), extreme_angles_deg, strict=True):
            print(geometry, name, angle_deg, flush=True)
            estimates = localizer.process(signal)
            for report_angle, chunk in zip(
                (localizer.yaw, localizer.turn, localizer.lock), np.array_split(speech, 3), strict=True
            ):
                report_angle(angle_deg)
                estimates += localizer.process(chunk)
            localizer.unlock()
            for estimate in estimates:
                assert abs(estimate.yaw_deg) <= 180, estimate
                assert all(abs(source.azimuth_deg) <= 180 for source in estimate.sources), estimate
                assert all(0 <= source.confidence <= 1 for source in estimate.sources), estimate


if __name__ == "__main__":
    {"scalars": run_extreme_scalars, "api": run_extreme_inputs}[sys.argv[1]]()
