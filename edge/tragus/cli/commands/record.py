from argparse import ArgumentParser, Namespace
from pathlib import Path

from tragus.cli.capture_prompt import capture_after_prompt
from tragus.cli.config_loader import load_config
from tragus.cli.options import add_capture_options, add_config_options, make_range_type
from tragus.cli.streams import print_to_stderr
from tragus.tools.record import count_microphones, describe_direction, prepare_directory, save_recording, select_angles


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("output_directory", type=Path, metavar="folder")
    parser.add_argument(
        "--angles", type=make_range_type(-180, 180), nargs="+", help="azimuths in degrees, left positive"
    )
    parser.add_argument("--seconds", type=make_range_type(1, 600), default=10.0, help="at each angle (default: 10)")
    add_config_options(parser)
    add_capture_options(parser)


def run(options: Namespace) -> None:
    config = load_config(options)
    config.require_device()
    microphone_count = count_microphones(config)
    azimuths_deg = select_angles(options.angles, microphone_count)
    prepare_directory(options.output_directory)
    print_to_stderr("Use a quiet room. Speak at the microphones' height, about a metre away, without moving.")
    for azimuth_deg in azimuths_deg:
        instruction = f"Stand {describe_direction(azimuth_deg)}."
        audio, sample_rate = capture_after_prompt(instruction, config.capture, options.seconds, microphone_count)
        print(save_recording(options.output_directory, azimuth_deg, audio, sample_rate))
    if microphone_count == 2:
        print_to_stderr(f"Now run: tragus fit --recordings {options.output_directory} --out my-device.tflite")
    else:
        print_to_stderr(
            f"Now run, with the geometry's options: tragus evaluate --recordings {options.output_directory}"
        )
