"""Which slides are under way at once. Events stand in for timings."""

import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from napari_emmil.errors import StoppedError
from napari_emmil.mil.threads import serial_blas
from napari_emmil.progress import READING_PATCHES, Event, Progress
from napari_emmil.workers.local import RoomForAnother, run_locally

PATIENCE = 30


def blas_threads():
    return {each["filepath"]: each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"}


def test_without_a_gpu_slides_go_one_by_one_in_the_callers_thread():
    def job(report):
        report(Progress(READING_PATCHES, 1, 4))
        return threading.current_thread()

    progress = []
    assert list(run_locally([job] * 2, progress.append)) == [(i, threading.current_thread()) for i in (0, 1)]
    assert progress == [0.25, 1, 1.25, 2]


def test_with_a_gpu_four_go_at_once_and_leave_blas_as_it_was():
    together, running, most, reporting = threading.Barrier(4, timeout=PATIENCE), set(), [], set()

    def job(number, report):
        running.add(number)
        with serial_blas():
            report(RoomForAnother())
            together.wait()
        most.append(len(running))
        running.remove(number)
        return -number

    jobs = [partial(job, number) for number in range(12)]
    with serial_blas():  # loads every BLAS
        pass
    usual = threadpool_limits()
    try:
        with ThreadPoolExecutor(1) as pool:  # a thread that sets a limit owns it for as long as it lives
            pool.submit(threadpool_limits, 2, "blas")
        before = blas_threads()
        found = dict(run_locally(jobs, lambda _: reporting.add(threading.current_thread())))
        assert blas_threads() == before
    finally:
        with usual:  # puts them back
            pass
    assert found == {number: -number for number in range(12)}
    assert (max(most), reporting) == (4, {threading.current_thread()})


@pytest.mark.parametrize("failing", [0, 1])
def test_a_failure_stops_the_slides_beside_it(failing):
    together, stopped = threading.Barrier(4, timeout=PATIENCE), []

    def job(number, report):
        report(RoomForAnother())
        together.wait()
        if number == failing:
            raise ZeroDivisionError
        try:
            while number:
                report(Event())
        except StoppedError:
            stopped.append(number)

    with pytest.raises(ZeroDivisionError):
        list(run_locally([partial(job, number) for number in range(4)], lambda _: None))
    assert sorted(stopped) == [number for number in (1, 2, 3) if number != failing]
