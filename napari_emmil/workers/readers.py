"""Reading for a GPU, in processes that all slides share. Many threads would wait for Python's lock."""

import atexit
import os
import pickle
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from itertools import count
from queue import SimpleQueue
from threading import Lock

from napari_emmil.arrays import Ints
from napari_emmil.errors import SlideError
from napari_emmil.nets.device import Device
from napari_emmil.nets.streams import stream_count
from napari_emmil.slides.geometry import PatchGeometry
from napari_emmil.slides.patches import Patches, PatchReader
from napari_emmil.slides.ref import SlideRef
from napari_emmil.slides.slide import Slide, open_slide
from napari_emmil.workers.child import start_module

_MOST_READING_THREADS = 10
_PIPE_BYTES = 2**20  # the most that Linux allows a user; each pipeful takes Python's lock once
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "OPENCV_FOR_THREADS_NUM"), "1")


class _Process:
    """Our end of `reader_process`. One thread at a time may ask, and any may send."""

    def __init__(self) -> None:
        self._sending = Lock()
        self._start()

    def _start(self) -> None:
        self.child = start_module(
            "napari_emmil.workers.reader_process",
            stderr=subprocess.DEVNULL,
            env=os.environ | _ONE_THREAD,
            pipesize=_PIPE_BYTES,
        )

    def send(self, key: int, request: object) -> None:
        with self._sending, suppress(OSError, ValueError):  # an end shows when the reply is missing
            assert self.child.stdin
            pickle.dump((key, request), self.child.stdin)
            self.child.stdin.flush()

    def ask(self, key: int, request: object) -> Patches:
        if self.child.poll() is not None:
            self.end()
            self._start()
        self.send(key, request)
        assert self.child.stdout
        try:
            reply: Patches | Exception = pickle.load(self.child.stdout)
        except BaseException as error:
            self.end()  # or the next to ask would get the rest of this reply
            if not isinstance(error, EOFError | OSError | pickle.UnpicklingError):
                raise
            raise SlideError(
                "A process that was reading this slide ended. The slide may be damaged, or memory short: "
                "OMP_NUM_THREADS=2 reads with less."
            ) from None
        if isinstance(reply, Exception):
            raise reply
        return reply

    def end(self) -> None:
        with suppress(OSError), self.child:
            self.child.kill()


_processes: list[_Process] = []  # kept for later slides, since they take a while to start
_idle: SimpleQueue[_Process] = SimpleQueue()
_starting, _keys = Lock(), count()


class _ReaderApart(PatchReader):
    def __init__(self, slide: Slide, geometry: PatchGeometry, ref: SlideRef) -> None:
        super().__init__(slide, geometry)
        self.key = next(_keys)
        self._open = partial(open_slide, ref.shown.absolute(), mpp=ref.mpp, plane=ref.plane)

    def read(self, cells: Ints, *, margin: bool = False, scales: Sequence[int] | None = None) -> Patches:
        request = self._open, self.geometry, cells, {"margin": margin, "scales": scales}
        process = _idle.get()
        try:
            return process.ask(self.key, request)
        finally:
            _idle.put(process)


@contextmanager
def open_reader(ref: SlideRef, geometry: PatchGeometry, device: Device) -> Iterator[PatchReader]:
    """On a CPU the networks take most of the time, so there the calling threads read."""
    with ref.open() as slide:
        if device.is_cpu or device.cores <= _MOST_READING_THREADS:
            yield PatchReader(slide, geometry)
            return
        reader = _ReaderApart(slide, geometry, ref)
        with _starting:
            while len(_processes) < stream_count(device):
                _processes.append(_Process())
                _idle.put(_processes[-1])
        try:
            yield reader
        finally:
            for process in _processes:
                process.send(reader.key, None)


@atexit.register
def _end_all() -> None:
    for process in _processes:
        process.end()
