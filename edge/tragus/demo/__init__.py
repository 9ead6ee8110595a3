"""The bundled recordings and their ground truth. CREDITS.md says how they were made."""

from pathlib import Path

RECORDING = Path(__file__).with_name("demo.flac")  # three talkers and a fan
TRUTH = Path(__file__).with_name("truth.json")  # rows of start_s, end_s, and azimuth_deg or null

TURNING_RECORDING = Path(__file__).with_name("turning.flac")  # the device turns toward two talkers
TURNING_YAW = Path(__file__).with_name("turning.csv")
TURNING_TRUTH = Path(__file__).with_name("turning.json")  # rows of start_s, end_s and bearing_deg

ARRAY_RECORDING = Path(__file__).with_name("array.flac")  # three talkers around four microphones, and a fan
ARRAY_TRUTH = Path(__file__).with_name("array.json")  # as TRUTH
ARRAY_MICS_MM = ((29, 29), (-29, 29), (-29, -29), (29, -29))
