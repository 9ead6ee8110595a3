import subprocess
from contextlib import ExitStack
from functools import partial

import pytest
from hypothesis import settings

from support import harness
from tragus.cli import main

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def plugin_path(tmp_path_factory):
    return harness.build_plugin(tmp_path_factory.mktemp("plugin"))


@pytest.fixture
def fake_card(plugin_path, tmp_path):
    """Return a function that creates a `FakeCard` from its audio, rate and sample format."""
    return partial(harness.FakeCard, plugin_path, tmp_path / "card")


@pytest.fixture
def message_receiver():
    with harness.MessageReceiver() as receiver:
        yield receiver


@pytest.fixture
def start_tragus():
    """Return a function that starts `tragus` in the background. The process is killed after the test."""
    with ExitStack() as stack:

        def start_process(*arguments, **options):
            process = stack.enter_context(subprocess.Popen([harness.TRAGUS, *map(str, arguments)], **options))
            stack.callback(process.kill)
            return process

        yield start_process


@pytest.fixture
def run_cli(capsys):
    """Return a function that runs a command in this process, and returns its status, stdout and stderr."""

    def run_command(*arguments):
        status = main([str(argument) for argument in arguments])
        return status, *capsys.readouterr()

    return run_command


@pytest.fixture
def run_expecting_input_error(run_cli):
    """Return a function that runs a command, asserts exit status 2 with one line on stderr, and returns that line."""

    def run_command(*arguments):
        status, _, stderr = run_cli(*arguments)
        assert (status, stderr.count("\n")) == (2, 1), stderr
        return stderr

    return run_command
