from argparse import ArgumentParser, Namespace
from pathlib import Path

from tragus._support.files import check_distinct, check_writable, format_path
from tragus.cli.capture_prompt import capture_after_prompt
from tragus.cli.config_loader import load_config
from tragus.cli.options import add_capture_options, add_config_options, make_range_type
from tragus.cli.streams import print_to_stderr
from tragus.own_voice.enrollment import enroll
from tragus.service.factory import open_configured_model
from tragus.tools.enroll import read_enrollment_audio


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("recording", type=Path, nargs="?", help="10 s or more of that voice alone; else the card")
    parser.add_argument("--out", type=Path, required=True, metavar="FILE", help="the file to write, such as own.json")
    parser.add_argument("--seconds", type=make_range_type(10, 60), default=10.0, help="from the card (default: 10)")
    add_config_options(parser)
    add_capture_options(parser)


def run(options: Namespace) -> None:
    config = load_config(options)
    check_distinct([options.out], [options.recording, options.config, config.model])
    check_writable(options.out)
    model = open_configured_model(config)
    if options.recording:
        audio, sample_rate = read_enrollment_audio(options.recording, config.capture, model.channel_count)
    else:
        config.require_device()
        instruction = "Let the wearer or the loudspeaker speak, with nobody else talking."
        audio, sample_rate = capture_after_prompt(instruction, config.capture, options.seconds, model.channel_count)

    voice = enroll(audio, sample_rate, model, delay_us=config.capture.delay_us)
    voice.save(options.out)
    print_to_stderr(f"Enrolled for {voice.device}, with a null {voice.null_depth_db:.0f} dB deep.")
    print_to_stderr(f"Use it with --own-voice {format_path(options.out)}")
