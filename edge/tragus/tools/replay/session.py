"""One `tragus replay` command: each input in turn, to the text, the outputs and the plot."""

import logging
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from tragus._support.files import check_distinct, format_path
from tragus.audio.channels import Channels
from tragus.audio.pipe import open_recording
from tragus.errors import InputError, require
from tragus.estimate import Estimate
from tragus.localizer import Localizer
from tragus.models.loading import AnyModel
from tragus.outputs.steered_audio import check_wav_path, encode_audio, open_wav_writer
from tragus.outputs.text import NO_DAEMON_FIELDS, DaemonFields, JsonLinesFormatter, TextFormatter
from tragus.service.config import Config
from tragus.service.factory import create_localizer, open_configured_model
from tragus.service.output_set import OutputSet
from tragus.service.runs.layout import get_installed_version, read_settings
from tragus.service.runs.player import play_run
from tragus.service.status import FaultCounter
from tragus.tools.replay.inputs import find_inputs, is_directory
from tragus.tools.replay.playback import play_recording
from tragus.tools.replay.yaw_table import read_yaw_table

if TYPE_CHECKING:
    from tragus.outputs.plot import TimelinePlot

log = logging.getLogger(__name__)

Batches = Iterator[tuple[list[Estimate], DaemonFields]]


@dataclass
class Replay:
    """The inputs and options of a replay.

    Attributes:
        paths: Files, directories and recorded runs.
        apply_options: Overrides a default configuration with the user's options and config file.
        formatter_class: The text format.
        yaw_path: A yaw table, for a single recording.
        plot_path: The plot to write, for a single input.
        audio_path: The WAV file for the steered audio, for a single input. The config's `audio_out` is not used.
        realtime: Whether to pace the output at the audio's own speed.
    """

    paths: Sequence[Path]
    apply_options: Callable[[Config], Config]
    formatter_class: type[TextFormatter]
    yaw_path: Path | None = None
    plot_path: Path | None = None
    audio_path: Path | None = None
    realtime: bool = False

    def __post_init__(self) -> None:
        self._config = self.apply_options(Config(udp=()))
        self._inputs = find_inputs(self.paths)
        has_several_inputs = len(self._inputs) > 1
        require(not (has_several_inputs and self.plot_path), "--plot draws one file at a time")
        require(not (has_several_inputs and self.audio_path), "--audio-out takes one input; replay them one at a time")
        require(not (has_several_inputs and self.yaw_path), "--yaw belongs to one recording; replay them one at a time")
        is_expanded = self._inputs != list(self.paths) and not is_directory(self._inputs[0])
        self._shows_names = has_several_inputs or is_expanded
        self._previous_formatter: TextFormatter | None = None
        if self.audio_path:
            check_wav_path(self.audio_path)
        run_files = [file for path in self._inputs if is_directory(path) for file in path.iterdir()]
        input_paths = [*self._inputs, *run_files, self.yaw_path, self._config.model, self._config.own_voice]
        check_distinct([self.plot_path, self.audio_path], input_paths)

    def generate_text(self) -> Iterator[str]:
        """Run the replay, and yield its text incrementally. A bad input among several does not stop the others."""
        with closing(OutputSet(self._config)) as outputs:
            if len(self._inputs) == 1:
                yield from self._replay_input(self._inputs[0], outputs)
                return
            if not all(map(is_directory, self._inputs)):
                create_localizer(self._config, self._model)  # reports invalid settings once, not for every file
            failure_count = 0
            for path in self._inputs:
                try:
                    yield from self._replay_input(path, outputs)
                except (InputError, PermissionError) as error:
                    log.error("%s", error)
                    failure_count += 1
            require(not failure_count, f"{failure_count} of {len(self._inputs)} inputs could not be used")

    @cached_property
    def _model(self) -> AnyModel:
        """The model for audio files. A recorded run names its own."""
        return open_configured_model(self._config)

    def _replay_input(self, path: Path, outputs: OutputSet) -> Iterator[str]:
        plot = self._create_plot(path)
        is_run = is_directory(path)
        config, localizer, batches = self._open_run(path) if is_run else self._open_recording(path)
        if self.audio_path:
            batches = _write_steered_audio(batches, localizer, self.audio_path)
        if self.realtime:
            batches = _limit_to_real_time(batches)
        # JSON escapes ASCII control characters itself, and so keeps a name that a program can open.
        name = str(path) if self.formatter_class is JsonLinesFormatter and str(path).isascii() else format_path(path)
        has_array = bool(config.mics_mm or config.rear_mm)
        formatter = self.formatter_class(
            name=name if self._shows_names else None,
            spatial=localizer.spatial,
            full_circle=bool(has_array or localizer.spatial or self.yaw_path or config.mount_deg or is_run),
            grid_deg=tuple(localizer.azimuths_deg.tolist()) if config.probabilities else (),
            has_array=has_array,
        )

        yield formatter.format_header(self._previous_formatter)
        self._previous_formatter = formatter
        for estimates, daemon_fields in batches:
            if outputs.is_enabled:
                for estimate in estimates:
                    outputs.send_estimate(estimate, *daemon_fields)
            if plot:
                plot.add_estimates(estimates)
            yield formatter.format_lines(estimates, daemon_fields)
        if plot:
            plot.save()

    def _open_recording(self, path: Path) -> tuple[Config, Localizer, Batches]:
        model = self._model
        yaws = read_yaw_table(self.yaw_path) if self.yaw_path else None
        recording = open_recording(path, self._config.capture, model.channel_count)
        localizer = create_localizer(self._config, model, recording.rate, steered_audio=bool(self.audio_path))
        batches = ((estimates, NO_DAEMON_FIELDS) for estimates in play_recording(recording, localizer, yaws))
        return self._config, localizer, batches

    def _open_run(self, run: Path) -> tuple[Config, Localizer, Batches]:
        require(self.yaw_path is None, f"{format_path(run)} is a recorded run, with its own yaws; leave out --yaw")
        recorded_config, version = read_settings(run)
        if version != get_installed_version():
            log.warning("%s was recorded by Tragus %s, whose messages may differ", format_path(run), version)
        config = self.apply_options(recorded_config)
        model = open_configured_model(config)
        localizer = create_localizer(config, model, live=True, steered_audio=bool(self.audio_path))
        return config, localizer, _replay_run(run, localizer, config.capture.channels)

    def _create_plot(self, path: Path) -> "TimelinePlot | None":
        if self.plot_path is None:
            return None
        from tragus.outputs.plot import TimelinePlot  # Matplotlib is an extra

        return TimelinePlot(self.plot_path, format_path(path.name))


def _replay_run(run: Path, localizer: Localizer, channels: Channels | None) -> Batches:
    """Yield each estimate with the time and the fault counts that the daemon sent."""
    counter = FaultCounter()
    for estimate, unix_time in play_run(run, localizer, channels):
        counter.record_state(estimate.state)
        yield [estimate], DaemonFields(unix_time, counter.fault_counts)


def _write_steered_audio(batches: Batches, localizer: Localizer, path: Path) -> Batches:
    with open_wav_writer(path) as write_audio:
        for estimates, daemon_fields in batches:
            write_audio(encode_audio(estimates))
            yield estimates, daemon_fields
        write_audio(localizer.flush_audio().tobytes())


def _limit_to_real_time(batches: Batches) -> Batches:
    start_time = time.monotonic()
    for estimates, daemon_fields in batches:
        for estimate in estimates:
            time.sleep(max(start_time + estimate.t - time.monotonic(), 0))
            yield [estimate], daemon_fields
