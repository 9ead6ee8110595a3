"""The process pool: order, shared arrays, errors and signals."""

import operator
import os
import signal
import subprocess
import sys
from functools import partial

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

from tragus_training._support.parallel import map_in_parallel

INTERRUPTED_SCRIPT = """
import time
from tragus_training._support.parallel import map_in_parallel

def generate_items():
    yield 600
    print("submitted", flush=True)

try:
    list(map_in_parallel(time.sleep, generate_items()))
except KeyboardInterrupt:
    print("interrupted")
"""


def test_workers_receive_arrays_intact_and_results_keep_their_order():
    arrays = [np.arange(7, dtype=np.int8), np.eye(3)[:, ::2], np.zeros(0), np.arange(6.0).reshape(2, 3).T] * 5
    results = map_in_parallel(partial(operator.getitem, arrays), range(len(arrays)))
    for result, expected in zip(results, arrays, strict=True):
        np.testing.assert_array_equal(result, expected, strict=True)


def test_blas_result_equals_single_threaded_result():
    vector = np.random.default_rng(0).standard_normal(1_000_000)
    with threadpool_limits(1):
        expected = np.dot(vector, vector)
    assert list(map_in_parallel(partial(np.dot, vector), [vector])) == [expected]


def test_worker_exception_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        list(map_in_parallel(partial(operator.truediv, 1), [1, 0]))


def test_interrupt_during_worker_startup_prints_no_traceback():
    with subprocess.Popen(
        [sys.executable, "-c", INTERRUPTED_SCRIPT],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
        preexec_fn=partial(signal.signal, signal.SIGINT, signal.SIG_DFL),  # a background shell job ignores it
    ) as parent:
        assert parent.stdout.readline() == "submitted\n"
        os.killpg(parent.pid, signal.SIGINT)
        assert parent.stdout.read() == "interrupted\n"
