import queue
import threading
from pathlib import Path

import psutil
import pytest

from napari_emmil.errors import SlideError, StoppedError
from napari_emmil.progress import Progress
from napari_emmil.slides.geometry import Box
from napari_emmil.viewer.session.jobs import Job, Jobs, Priority
from napari_emmil.viewer.session.latest import Latest


class Bench:
    """Real workers, with a queue in place of Qt's event loop."""

    def __init__(self):
        self.posted = queue.SimpleQueue()
        self.jobs = Jobs(self.posted.put)
        self.outcomes = {}

    def submit(self, name, *arguments, priority=Priority.TASK):
        job = Job(name, f"tests.viewer.chores:{name}", arguments, priority=priority)
        job.on_done = job.on_error = lambda outcome: self.outcomes.setdefault(job, []).append(outcome)
        return self.jobs.submit(job)

    def until(self, condition):
        while not condition():
            self.posted.get(timeout=120)()

    def outcome(self, job):
        self.until(lambda: job in self.outcomes)
        (outcome,) = self.outcomes[job]
        return outcome

    def started(self, *arguments, **options):
        job = self.submit(*arguments, **options)
        self.until(lambda: job.notices)
        return job

    def worker_id(self):
        return self.outcome(self.submit("identify"))[0]


@pytest.fixture
def bench(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[3]))
    bench = Bench()
    yield bench
    bench.jobs.close()


def test_one_warm_worker_answers_reports_and_fails_politely(bench):
    adding, refusing, broken = bench.submit("add", 2, 3), bench.submit("refuse"), bench.submit("add", 2, "x")
    assert bench.outcome(adding) == 5
    assert adding.progress == Progress("Adding", 1, 1)
    assert isinstance(bench.outcome(refusing), SlideError)
    assert "Unexpected TypeError" in str(bench.outcome(broken))
    assert len(bench.jobs.workers) == 1
    if psutil.POSIX:
        assert bench.outcome(bench.submit("identify"))[1] == min(19, psutil.Process().nice() + 5)


def test_a_worker_that_dies_is_reported_and_replaced(bench):
    dying, after = bench.submit("die"), bench.submit("add", 1, 1)
    assert "ended unexpectedly (status 9)" in str(bench.outcome(dying))
    assert bench.outcome(after) == 2


def test_a_thread_calls_back_whatever_it_raises(bench):
    heard = []
    bench.jobs.in_thread(lambda: 1 / 0, heard.append, heard.append)
    bench.until(lambda: heard)
    assert "Unexpected ZeroDivisionError" in str(heard[0])


def test_only_the_latest_answer_is_shown_and_older_work_is_stopped(bench):
    latest, shown, begun, stopped = Latest(bench.jobs), [], threading.Event(), threading.Event()

    def endless(report):
        begun.set()
        try:
            while True:
                report(Progress("Going on", 0, 1))
        finally:
            stopped.set()

    latest.ask_at_length(endless, shown.append, shown.append)
    assert begun.wait(60)
    latest.ask(lambda: stopped.wait(60) and "second", shown.append)
    bench.until(lambda: not latest.pending)
    assert shown == ["second"]


def test_stop_asks_and_then_kills(bench, tmp_path):
    first = bench.worker_id()
    obedient, queued = bench.started("wait_for", tmp_path / "never"), bench.submit("die")
    bench.jobs.stop(queued)
    bench.jobs.stop(obedient, patience=100)
    assert isinstance(bench.outcome(obedient), StoppedError)
    assert isinstance(bench.outcome(queued), StoppedError)
    assert bench.worker_id() == first

    deaf = bench.started("ignore_stop")
    bench.jobs.stop(deaf)
    assert isinstance(bench.outcome(deaf), StoppedError)
    assert bench.worker_id() != first
    assert not psutil.pid_exists(first)


def test_background_work_gives_way_and_starts_again(bench, tmp_path):
    background = bench.started("wait_for", tmp_path / "go", priority=Priority.BACKGROUND)
    assert bench.outcome(bench.submit("add", 1, 2, priority=Priority.OPEN_SLIDE)) == 3
    assert background not in bench.outcomes
    (tmp_path / "go").touch()
    assert bench.outcome(background) == tmp_path / "go"
    assert len(bench.jobs.workers) == 1


def test_the_open_slide_is_served_beside_a_task_and_told_what_is_on_screen(bench):
    task = bench.started("ignore_stop")
    analysis = bench.submit("await_focus", priority=Priority.OPEN_SLIDE)
    bench.jobs.look_at(Box(1, 2, 3, 4))
    assert bench.outcome(analysis) == Box(1, 2, 3, 4)
    assert bench.jobs.running == [task]

    processes = [link.process for link in bench.jobs.workers]
    bench.jobs.close()
    assert [process.poll() is not None for process in processes] == [True, True]


def test_a_busy_worker_exits_when_its_pipe_closes(bench):
    bench.started("ignore_stop")
    (link,) = bench.jobs.workers
    link.process.stdin.close()  # as when the viewer is killed
    assert link.process.wait(60) == 0
