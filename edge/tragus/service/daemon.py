"""The daemon's loop: audio source, control commands, localizer, outputs."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

from numpy import ndarray

from tragus._support.logs import use_nonblocking_logging
from tragus.audio.pipe import read_standard_input
from tragus.audio.settings import STANDARD_INPUT_DEVICE
from tragus.audio.source import SourceEvent
from tragus.estimate import State
from tragus.localizer import Localizer
from tragus.service.clock import AudioClock
from tragus.service.config import Config
from tragus.service.control_events import ControlEvent
from tragus.service.control_socket import ControlSocket, check_socket_path
from tragus.service.controller import Controller
from tragus.service.factory import create_localizer, open_configured_model
from tragus.service.notify import SystemdNotifier
from tragus.service.output_set import OutputSet
from tragus.service.status import StatusReporter


def prepare_daemon(config: Config) -> tuple[Iterator[SourceEvent], Localizer]:
    """Validate `config` and return the arguments of `run_daemon`. It opens no device, so `run --check` is just this."""
    localizer = create_localizer(config, open_configured_model(config), live=True, steered_audio=bool(config.audio_out))
    if config.require_device() == STANDARD_INPUT_DEVICE:
        source = read_standard_input(config.capture, localizer.update_s, localizer.channel_count)
    else:
        from tragus.audio.capture import capture_events  # pyalsaaudio is an extra

        source = capture_events(config.capture, localizer.update_s, localizer.channel_count)
    if config.control:
        check_socket_path(Path(config.control))
    if config.record:
        from tragus.service.runs.recorder import check_recordable  # it loads libsndfile

        check_recordable(Path(config.record))
    if config.audio_out:
        from tragus.outputs.audio_sinks import check_audio_sink

        check_audio_sink(config.audio_out)
    return source, localizer


def run_daemon(source: Iterator[SourceEvent], localizer: Localizer, config: Config) -> None:
    """Process `source` until it ends, which a sound card never does."""
    with use_nonblocking_logging(), ExitStack() as stack:
        control_socket = stack.enter_context(closing(ControlSocket(Path(config.control)))) if config.control else None
        recorder = None
        if config.record:
            from tragus.service.runs.recorder import Recorder

            recorder = stack.enter_context(closing(Recorder(Path(config.record), config)))
        audio_sink = None
        if config.audio_out:
            from tragus.outputs.audio_sinks import open_audio_sink
            from tragus.outputs.steered_audio import encode_audio

            audio_sink = stack.enter_context(closing(open_audio_sink(config.audio_out)))
        outputs = stack.enter_context(closing(OutputSet(config)))
        notifier = stack.enter_context(closing(SystemdNotifier()))
        status = StatusReporter(notifier, config.capture.channels)
        controller = stack.enter_context(closing(Controller(localizer.ignore)))
        clock = AudioClock(localizer.update_s)
        last_estimate_t = 0.0

        notifier.send_notification("READY=1")
        for event in source:
            read_time = time.time()
            control_events: list[ControlEvent] = []
            if control_socket and ((datagrams := control_socket.receive_datagrams()) or controller.muted):
                convert_unix_time = partial(clock.convert_unix_time, next_event=event)
                control_events = controller.process_datagrams(datagrams, convert_unix_time)
                for control_event in control_events:
                    control_event.apply_to(localizer)

            if isinstance(event, ndarray):
                estimates = localizer.process(event)
            elif isinstance(event, State):
                estimates = [localizer.skip(event)]
            else:
                estimates = []
                localizer.restart(event.rate)
            if control_socket or recorder:
                clock.advance_past(event, read_time, last_estimate_t)
            if recorder:  # before sending, so that a run that a signal ends has every message that was sent
                recorder.record_event(control_events, event, read_time, clock.t)

            for estimate in estimates:
                if estimate.state is not status.steady_state:
                    status.record_state(estimate.state)
                if estimate.failed_channels != status.failed_channels:
                    status.report_failed_channels(estimate.failed_channels)
                outputs.send_estimate(estimate, read_time, status.fault_counts)
                if controller.subscribers.sockets:
                    controller.subscribers.send_message(estimate.to_json(read_time, status.fault_counts))
                last_estimate_t = estimate.t
            if audio_sink and estimates:
                audio_sink.write_audio(encode_audio(estimates))
            if notifier.address:
                notifier.send_keepalive()
        if audio_sink and last_estimate_t:
            audio_sink.write_audio(localizer.flush_audio().tobytes())
