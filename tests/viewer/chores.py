"""Functions for a worker to run in tests."""

import os
import time

import psutil

from napari_emmil.errors import SlideError
from napari_emmil.progress import Notice, Progress


def add(a, b, report):
    print("a library that prints")
    os.write(1, b"and one that writes to the descriptor")
    report(Progress("Adding", 1, 1))
    return a + b


def refuse():
    raise SlideError("a.svs is damaged")


def identify():
    return os.getpid(), psutil.Process().nice()


def die():
    os._exit(9)


def wait_for(path, report):
    while not path.exists():
        report(Notice("waiting"))
        time.sleep(0.01)
    return path


def ignore_stop(report):
    report(Notice("waiting"))
    time.sleep(600)


def await_focus(focus):
    while focus() is None:
        time.sleep(0.01)
    return focus()
