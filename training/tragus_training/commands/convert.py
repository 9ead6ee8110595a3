"""`tragus convert`. Inspection and export import nothing from the `train` extra."""

import os
from argparse import Namespace
from pathlib import Path

from tragus._support.files import check_distinct, check_writable
from tragus.errors import InputError, require
from tragus.models.array import ArrayModel
from tragus.models.loading import AnyModel, open_model
from tragus.models.tflite import Model
from tragus.own_voice.profile import OwnVoice

# A frame-wise network's estimates lie on a 5-degree grid, so its errors change in larger steps.
_DEFAULT_MARGINS_DEG = {"compact": 0.1, "frames": 0.5}


def run(options: Namespace) -> None:
    require(bool(options.out) or not options.weights, "--weights requires --out")
    require(bool(options.source) or not options.out, "--out requires a run directory to convert")
    require(bool(options.export) or not options.own_voice, "--own-voice requires --export")
    require(options.head_scale is None or not options.out, "--head-scale applies only to the model head, not to a run")
    voice = OwnVoice.load(options.own_voice) if options.own_voice else None
    if options.out:
        _quantize_run(options)
        model = open_model(options.out)
    else:
        model = _inspect_model(options)
    if options.export:
        from tragus_convert.export import export_model

        if not isinstance(model, Model):
            raise InputError(f"{options.source} is a 3-D model, which has no network to export")
        print(*export_model(model, options.export, voice), sep="\n")


def _inspect_model(options: Namespace) -> AnyModel:
    from tragus_convert.inspect import describe_model

    is_run = options.source and (Path(options.source) / "run.json").exists()
    require(not is_run, f"{options.source} is a training run; name the model to write with --out")
    model = open_model(
        options.source, pair_mm=options.pair_mm, sphere_mm=options.sphere_mm, head_scale=options.head_scale
    )
    assert not isinstance(model, ArrayModel)
    print(describe_model(model))
    return model


def _quantize_run(options: Namespace) -> None:
    from tragus_training._support.process import initialize_keras
    from tragus_training.data.run_directory import RunDirectory

    run = RunDirectory(Path(options.source))
    kind = run.read_info().kind
    require(kind == "compact" or not options.weights, f"--weights requires a compact network; {run.path} is not one")
    check_distinct([options.out, options.weights], run.list_files())
    for path in filter(None, (options.out, options.weights)):
        check_writable(path)

    os.environ["KERAS_BACKEND"] = "tensorflow"  # the converter needs it, whichever backend trained the run
    initialize_keras()
    from tragus_training.workflows.convert import convert_compact_run
    from tragus_training.workflows.convert_frames import convert_frames_run

    conversion = convert_frames_run(run) if kind == "frames" else convert_compact_run(run)
    print(f"float  {conversion.float_score.format_metrics()}")
    print(f"int8   {conversion.int8_score.format_metrics()}")
    margin_deg = _DEFAULT_MARGINS_DEG[kind] if options.margin_deg is None else options.margin_deg
    conversion.write_model(options.out, margin_deg)
    print(f"wrote {options.out}: {len(conversion.content)} bytes; int8 adds {conversion.added_error_deg:+.3f} degrees")
    if options.weights:
        run.export_weights(options.weights)
