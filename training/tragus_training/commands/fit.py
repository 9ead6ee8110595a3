"""`tragus fit`."""

import logging
import os
from argparse import Namespace
from pathlib import Path
from statistics import median

from tragus._support.files import check_distinct, check_writable, format_path, replace_atomically
from tragus.errors import require
from tragus.models.spatial import EstimatorName
from tragus_training._support.process import configure_allocator
from tragus_training.data.corpus import AUDIO_SUFFIXES, find_files, read_source_signals
from tragus_training.sounds.sampler import SourceSampler

log = logging.getLogger(__name__)

_SYNTHETIC_SPEECH_FRACTION = 0.5  # of the speaker turns, since --speech may hold only one talker


def run(options: Namespace) -> None:
    require(options.spatial or not options.estimator, "--estimator requires --3d")
    check_writable(options.out)
    speech_paths = find_files(Path(), options.speech, AUDIO_SUFFIXES)
    noise_paths = find_files(Path(), options.noise, AUDIO_SUFFIXES)
    directory_entries = options.recordings.glob("*") if options.recordings else ()
    recording_paths = [path for path in directory_entries if path.suffix.lower() in (*AUDIO_SUFFIXES, ".csv")]
    check_distinct([options.out], [options.sofa, *recording_paths, *speech_paths, *noise_paths])

    sources = SourceSampler(
        read_source_signals(speech_paths),
        read_source_signals(noise_paths),
        synthetic_speech_probability=_SYNTHETIC_SPEECH_FRACTION,
    )
    configure_allocator()
    if options.spatial:
        _fit_3d_model(options, sources)
    else:
        _fit_network(options, sources)


def _fit_3d_model(options: Namespace, sources: SourceSampler) -> None:
    from tragus_training.workflows.fit_3d import fit_spatial_model

    reason = "a free-field pair or a sphere has no front-back cue, and recordings cover too few directions"
    require(bool(options.sofa), f"--3d needs --sofa: {reason}")
    require(not options.noise, "--noise cannot be used with --3d, whose estimator measures the noise at run time")
    name = format_path(options.out.stem)
    estimator: EstimatorName = options.estimator or "covariance"
    model, result = fit_spatial_model(options.sofa, options.channels, sources, name, estimator, options.effort)
    with replace_atomically(options.out) as temporary_path:
        temporary_path.write_bytes(model.to_bytes())
    print(f"Wrote {options.out}, with {len(model.directions)} directions. In new simulated noisy rooms:")
    print(f"  mean error {result.sphere_error_deg.mean():.1f} degrees, median {median(result.sphere_error_deg):.1f}")
    print(f"  front and back confused in {result.is_front_back_confused.mean():.0%}")


def _fit_network(options: Namespace, sources: SourceSampler) -> None:
    from tragus_training.workflows.devices import load_recorded_device, load_sofa_device, make_analytic_device
    from tragus_training.workflows.fit import fit_model

    if options.sofa:
        device = load_sofa_device(options.sofa, options.channels)
    elif options.recordings:
        device = load_recorded_device(options.recordings, options.channels)
    elif options.pair_mm:
        device = make_analytic_device("pair", options.pair_mm)
    else:
        device = make_analytic_device("sphere", options.sphere_mm)
    os.environ["KERAS_BACKEND"] = "tensorflow"  # the converter needs it
    result = fit_model(device, sources, options.out, options.effort)
    test_set = "the last quarter of each recording" if device.held_out_scenes else "simulated noisy rooms"
    print(f"Mean error on {test_set}, which the fit did not use:")
    print(f"  before ({result.baseline_name}): {result.baseline_error_deg:.2f} degrees")
    print(f"  after ({options.out}): {result.error_deg:.2f} degrees")
    if not (sources.speech or sources.noise):
        log.info("%s holds a bundled network; to fine-tune it, give recordings with --speech or --noise", options.out)
    elif not result.is_fine_tuned:
        log.info("%s holds a bundled network, since fine-tuning did not lower the error enough", options.out)
