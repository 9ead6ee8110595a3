"""The SOFA reader, on published conventions and on invalid files."""

import tracemalloc

import netCDF4
import numpy as np
import pytest
import sofar
import soxr
from scipy import fft

from support.heads import make_fibonacci_grid, measure_itds_us
from support.sounds import RATE, get_array_response
from tragus import InputError
from tragus.geometry import to_unit_vectors
from tragus_training.acoustics import sofa as sofa_module
from tragus_training.acoustics.array_response import FREQUENCIES_HZ, TAP_COUNT
from tragus_training.acoustics.hrirs import read_sofa

RING_AZIMUTHS_DEG = np.arange(-180, 180, 15)
RING = to_unit_vectors(RING_AZIMUTHS_DEG)
SPHERE_DIRECTIONS = make_fibonacci_grid(80)
SPHERICAL_ATTRIBUTES = {"SourcePosition_Type": "spherical", "SourcePosition_Units": "degree, degree, metre"}


@pytest.fixture
def write_hrirs(tmp_path):
    def write_hrirs(directions=RING, convention="SimpleFreeFieldHRIR", omitted_fields=(), **overrides):
        sofa = sofar.Sofa(convention)
        fields = {
            "Data_IR": get_array_response().get_responses(directions),
            "Data_SamplingRate": RATE,
            "Data_Delay": np.zeros((1, 2)),
            "SourcePosition": 2 * directions,
            "SourcePosition_Type": "cartesian",
            "SourcePosition_Units": "metre",
        }
        for name, value in (fields | overrides).items():
            setattr(sofa, name, value)
        for name in omitted_fields:
            sofa.delete(name)
        sofar.write_sofa(str(tmp_path / "head.sofa"), sofa)
        return tmp_path / "head.sofa"

    return write_hrirs


def make_spherical_positions(azimuths_deg, distance_m):
    return np.stack(np.broadcast_arrays(azimuths_deg % 360, 0, distance_m), axis=1)


def make_resampled_fields(rate):
    responses = [soxr.resample(pair.T.copy(), RATE, rate).T for pair in get_array_response().get_responses(RING)]
    return {"Data_IR": np.array(responses), "Data_SamplingRate": rate}


def make_separate_delay_fields():
    delays = np.rint(6 * (RING[:, 1:2] * (-1, 1)).clip(0)).astype(int)
    responses = [
        list(map(np.roll, pair, -channel_delays))
        for pair, channel_delays in zip(get_array_response().get_responses(RING), delays, strict=True)
    ]
    return {"Data_IR": np.array(responses), "Data_Delay": delays}


FORMAT_VARIANTS = {
    "44.1 kHz": lambda: make_resampled_fields(44_100),
    "96 kHz": lambda: make_resampled_fields(96_000),
    "frontal half": lambda: {"directions": to_unit_vectors(np.arange(-90, 91, 15))},
    "spherical": lambda: {"SourcePosition": make_spherical_positions(RING_AZIMUTHS_DEG, 1), **SPHERICAL_ATTRIBUTES},
    "distance 0": lambda: {"SourcePosition": make_spherical_positions(RING_AZIMUTHS_DEG, 0), **SPHERICAL_ATTRIBUTES},
    "clockwise": lambda: {"SourcePosition": make_spherical_positions(-RING_AZIMUTHS_DEG, 1), **SPHERICAL_ATTRIBUTES},
    "separate delays": make_separate_delay_fields,
    "rotating listener": lambda: {"SourcePosition": [[1, 0, 0]], "ListenerView": RING * (1, -1, 1)},
    "spherical view": lambda: {
        "SourcePosition": [[1, 0, 0]],
        "ListenerView": make_spherical_positions(-RING_AZIMUTHS_DEG, 1),
        "ListenerView_Type": "spherical",
        "ListenerView_Units": "degree, degree, metre",
    },
    "no view": lambda: {
        "convention": "GeneralFIR",
        "omitted_fields": ["ListenerView", "ListenerView_Type", "ListenerView_Units"],
        "ReceiverPosition": np.zeros((2, 3)),
    },
    "emitter axis": lambda: {
        "convention": "FreeFieldHRIR",
        "Data_IR": get_array_response().get_responses(RING)[..., None],
        "Data_Delay": np.zeros((1, 2, 1)),
    },
}


@pytest.mark.parametrize("variant", FORMAT_VARIANTS)
def test_format_variants_give_equal_interpolated_itds(write_hrirs, variant):
    array_response = read_sofa(write_hrirs(**FORMAT_VARIANTS[variant]())).to_array_response()
    assert measure_itds_us(array_response) == pytest.approx(measure_itds_us(get_array_response()), abs=14)


def test_directions_are_relative_to_listener_pose(write_hrirs):
    view = to_unit_vectors(40, 30)
    left = np.cross(to_unit_vectors(100, 70), view)
    left /= np.linalg.norm(left)
    up = np.cross(view, left)
    position_m = np.array([[3, 1, 1.2]])
    sources = position_m + 2 * SPHERE_DIRECTIONS @ np.stack([view, left, up])
    path = write_hrirs(
        SPHERE_DIRECTIONS, SourcePosition=sources, ListenerPosition=position_m, ListenerView=[view], ListenerUp=[up]
    )
    assert read_sofa(path).directions == pytest.approx(SPHERE_DIRECTIONS, abs=1e-9)


@pytest.mark.parametrize("axes", ["MREN", "MRNE"])
def test_each_emitter_and_listener_view_gives_one_direction(tmp_path, axes):
    """Write the file with netCDF4, since sofar no longer writes MultiSpeakerBRIR, whose axes are MREN."""
    yaws_deg = np.arange(0, 120, 20)
    loudspeakers_deg = np.array([0, 120, 240])
    directions = to_unit_vectors(loudspeakers_deg - yaws_deg[:, None])
    variables = {
        "Data.IR": (axes, np.einsum(f"MERN->{axes}", get_array_response().get_responses(directions))),
        "Data.SamplingRate": ("I", RATE),
        "SourcePosition": ("IC", 0),
        "EmitterPosition": ("ECI", 2 * to_unit_vectors(loudspeakers_deg)[..., None]),
        "ListenerView": ("MC", to_unit_vectors(yaws_deg)),
    }
    with netCDF4.Dataset(tmp_path / "room.sofa", "w") as file:
        for name, size in {"M": 6, "R": 2, "E": 3, "N": TAP_COUNT, "C": 3, "I": 1}.items():
            file.createDimension(name, size)
        for name, (dimensions, values) in variables.items():
            file.createVariable(name, "f8", tuple(dimensions))[:] = values
    hrirs = read_sofa(tmp_path / "room.sofa")
    assert hrirs.directions == pytest.approx(directions.reshape(-1, 3), abs=1e-9)
    assert hrirs.responses == pytest.approx(get_array_response().get_responses(directions).reshape(-1, 2, TAP_COUNT))


def test_far_field_distance_is_selected(write_hrirs):
    far = get_array_response().get_responses(RING)
    near = far * (1 + 0.8 * RING[:, 1, None, None] * np.array([[1], [-1]]))
    path = write_hrirs(
        Data_IR=np.concatenate([near, far, near]), SourcePosition=np.concatenate([0.2 * RING, 1.4 * RING, 0.5 * RING])
    )
    assert read_sofa(path).responses == pytest.approx(far)


def test_faulty_low_frequency_phase_is_extrapolated(write_hrirs):
    spectra = fft.rfft(get_array_response().get_responses(RING), 2 * TAP_COUNT)
    spectra[:, 1] *= np.exp(-1j * np.pi * np.interp(FREQUENCIES_HZ, [0, 60, 350, 450], [0, 1, 1, 0]))
    array_response = read_sofa(write_hrirs(Data_IR=np.roll(fft.irfft(spectra), 32, axis=-1))).to_array_response()

    def compute_low_frequency_ipds(response):
        left, right = fft.rfft(response.responses[[45, 90, 135], 0], 2 * TAP_COUNT).transpose(1, 0, 2)
        return np.angle(right / left)[:, 2:7]

    assert compute_low_frequency_ipds(array_response) == pytest.approx(
        compute_low_frequency_ipds(get_array_response()), abs=0.35
    )


def test_dense_set_has_bounded_peak_memory(write_hrirs):
    path = write_hrirs(make_fibonacci_grid(16_000))
    tracemalloc.start()
    array_response = read_sofa(path).to_array_response()
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert measure_itds_us(array_response) == pytest.approx(measure_itds_us(get_array_response()), abs=14)
    assert peak_bytes < 250e6


def test_measurement_count_above_limit_is_rejected(write_hrirs, monkeypatch):
    monkeypatch.setattr(sofa_module, "MAX_MEASUREMENT_COUNT", 20)
    with pytest.raises(InputError, match="24 measurements, and the limit is 20"):
        read_sofa(write_hrirs())


def test_four_receivers_require_a_selection(write_hrirs):
    responses = get_array_response().get_responses(RING)[:, [0, 0, 1, 1]]
    path = write_hrirs(Data_IR=responses, Data_Delay=np.zeros((1, 4)), ReceiverPosition=np.zeros((4, 3)))
    assert measure_itds_us(read_sofa(path, (1, 3)).to_array_response()) == pytest.approx(
        measure_itds_us(get_array_response()), abs=14
    )
    for receivers, expected_message in ((None, "4 receivers"), ((0, 1), "left and a right")):
        with pytest.raises(InputError, match=expected_message):
            read_sofa(path, receivers)


@pytest.mark.parametrize(
    ("overrides", "expected_message"),
    [
        ({"directions": RING[12:19]}, "between -90 and 0"),
        ({"SourcePosition": 0 * RING}, "no direction"),
        ({"ListenerView": [[0, 0, 1]]}, "ListenerView and a ListenerUp"),
        ({"Data_Delay": np.full((1, 2), np.nan)}, "delays"),
        ({"Data_SamplingRate": 1e12}, "sampling rate"),
    ],
)
def test_invalid_file_is_rejected(write_hrirs, overrides, expected_message):
    with pytest.raises(InputError, match=expected_message):
        read_sofa(write_hrirs(**overrides))


def test_inverted_polarity_is_rejected(write_hrirs):
    with pytest.raises(InputError, match="polarity"):
        read_sofa(write_hrirs(Data_IR=get_array_response().get_responses(RING) * np.array([[1], [-1]])))


def test_corrupt_file_gives_one_line_error(write_hrirs, run_expecting_input_error):
    path = write_hrirs()
    original = path.read_bytes()
    half_size = len(original) // 2
    for content in (b"hello", original[:half_size], original[:half_size] + bytes(len(original) - half_size)):
        path.write_bytes(content)
        assert "damaged, or not a SOFA" in run_expecting_input_error(
            "fit", "--sofa", path, "--3d", "--out", path.with_name("model")
        )
