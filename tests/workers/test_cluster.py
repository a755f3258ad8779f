import gc
import os
import shutil
import socket
import time
import tracemalloc

import numpy as np
import psutil
import pytest
import torch
from distributed import Future
from filelock import FileLock

import napari_emmil
from napari_emmil.errors import EmmilError, SlideError, StoppedError
from napari_emmil.features import from_pixels as inference
from napari_emmil.model.result import SlideResult, read_result
from napari_emmil.nets import gpus
from napari_emmil.prediction.kept_results import RESULTS_FOLDER
from napari_emmil.progress import Notice, Progress, silent
from napari_emmil.slides.synthetic.cohort import draw_demo_slide
from napari_emmil.workers import dask_client
from napari_emmil.workers.map_slides import map_slides, require_shared
from tests.cohorts import rows_of
from tests.outcomes import QUICK, TARGETS
from tests.outputs import assert_same_tables, assert_same_weights, kept_path
from tests.workers.dask_processes import running_cluster, wait_until

pytestmark = pytest.mark.usefixtures("fresh_folders")


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with running_cluster(tmp_path_factory.mktemp("cluster"), workers=2) as running:
        yield running


@pytest.fixture
def no_local_work(local, monkeypatch):
    monkeypatch.setattr(inference, "compute", lambda *_: pytest.fail("the client read a slide's patches"))


def listening(pid):
    return {c.laddr.ip for c in psutil.Process(pid).net_connections() if c.status == psutil.CONN_LISTEN}


@pytest.mark.usefixtures("no_local_work")
def test_training_on_workers_with_their_own_caches_gives_the_local_run(cluster, local, tmp_path):
    ports = set()
    run = napari_emmil.train(
        local.cohort.labels,
        local.cohort.slides,
        tmp_path / "run",
        scheduler=cluster.address,
        report=lambda event: isinstance(event, Progress) and ports.update(listening(os.getpid())),
        **local.encoding,
        **local.training,
    )
    assert_same_weights(run, local.run)
    assert not ports
    assert all(listening(process.pid) == {"127.0.0.1"} for process in cluster.processes)
    assert len(list(cluster.folder.glob("home-*/cache/by-slide"))) == 2


@pytest.mark.usefixtures("no_local_work")
def test_embedding_on_workers(cluster, local, tmp_path):
    napari_emmil.embed(local.cohort.unseen, tmp_path / "e", scheduler=cluster.address, **local.encoding)
    napari_emmil.predict(local.run, tmp_path / "e", tmp_path / "out")
    for slide in local.cohort.unseen:
        table = f"patches/{slide.name}.csv"
        assert rows_of(tmp_path / "out" / table) == rows_of(local.predicted / table)


@pytest.mark.parametrize("interruption", [StoppedError, KeyboardInterrupt])
def test_stopping_also_stops_the_slide_that_a_worker_has_begun(cluster, tmp_path, interruption):
    def endless(folder, report):
        (folder / "begun").touch()
        try:
            while True:
                report(Progress("Reading", 0, 1))
                time.sleep(0.02)
        finally:
            (folder / "ended").touch()

    def stop_once_begun(_):
        if (tmp_path / "begun").exists():
            raise interruption

    with pytest.raises(interruption):
        list(map_slides(endless, [tmp_path], "Reading", cluster.address, stop_once_begun))
    wait_until((tmp_path / "ended").exists, 30)


def test_a_bad_slide_is_an_outcome_and_a_bad_worker_is_an_error(cluster, tmp_path, monkeypatch):
    def refuse(name, _):
        raise SlideError(name)

    [(_, outcome)] = map_slides(refuse, ["torn"], "", cluster.address, silent)
    assert (type(outcome), str(outcome)) == (SlideError, "torn")
    with pytest.raises(EmmilError, match=r"On the worker tcp://127.*unshared is not there.*same paths"):
        list(map_slides(lambda f, _: require_shared(f), [tmp_path / "unshared"], "", cluster.address, silent))
    monkeypatch.setattr(dask_client, "VERSION", "0.0.0")
    with pytest.raises(EmmilError, match="Install one version"):
        list(map_slides(refuse, ["torn"], "", cluster.address, silent))


@pytest.mark.usefixtures("no_local_work")
def test_killing_a_worker_loses_nothing_and_the_results_open_elsewhere(cluster, local, tmp_path):
    victim = cluster.workers[0]

    def kill_in_mid_run(event):
        if isinstance(event, Progress) and (event.stage, event.done) == ("Predicting", 1):
            victim.kill()

    slides = [local.cohort.slides, *local.cohort.unseen]
    napari_emmil.predict(
        local.run, slides, tmp_path / "out", scheduler=cluster.address, report=kill_in_mid_run
    )
    assert victim.wait(10)
    assert_same_tables(tmp_path / "out", local.predicted)

    # A desktop with an empty cache, where the run, the results and the slide all have other paths.
    run = napari_emmil.Run(shutil.copytree(local.run.folder, tmp_path / "desktop-run"))
    out = (tmp_path / "out").rename(tmp_path / "desktop-out")
    slide = shutil.copy(local.cohort.unseen[0], tmp_path / "mounted-elsewhere.tiff")
    assert kept_path(run, slide) is None
    result = read_result(kept_path(run, slide, folders=[out / RESULTS_FOLDER]))
    expected = rows_of(local.predicted / "patches" / f"{local.cohort.unseen[0].name}.csv")
    np.testing.assert_allclose(result.probabilities[:, 0], [float(r["p_mixed"]) for r in expected], atol=1e-4)
    # The batch also resumes from its own output, with no cache at all.
    assert not any(each.failed for each in napari_emmil.predict(run, slides, out))


def test_no_scheduler(monkeypatch):
    monkeypatch.setattr(dask_client, "_CONNECT_SECONDS", 0.2)
    with socket.socket() as silent_port:
        silent_port.bind(("127.0.0.1", 0))
        with pytest.raises(EmmilError, match=r"No dask scheduler answers at .*dask scheduler"):
            list(map_slides(max, [1], "", f"tcp://127.0.0.1:{silent_port.getsockname()[1]}", silent))
    with pytest.raises(EmmilError, match="--scheduler is empty"):  # dask would start a cluster of its own
        list(map_slides(max, [1], "", "", silent))


def test_no_workers_and_then_a_lost_scheduler(tmp_path, monkeypatch):
    with running_cluster(tmp_path, workers=0) as empty:
        monkeypatch.setenv("EMMIL_WORKER_WAIT", "0.1")
        with pytest.raises(EmmilError, match=f"no workers. Start some with `dask worker {empty.address}`"):
            list(map_slides(max, [1], "", empty.address, silent))
        monkeypatch.setenv("EMMIL_WORKER_WAIT", "100")
        kill = empty.processes[0].kill
        with pytest.raises(EmmilError, match="was lost"):
            list(map_slides(max, [1], "", empty.address, lambda event: isinstance(event, Notice) and kill()))


@pytest.mark.parametrize(("visible", "expected"), [(None, ["0", "1", "2"]), ("4,7,5", ["4", "7", "5"])])
def test_workers_on_one_computer_take_a_gpu_each(tmp_path, monkeypatch, visible, expected):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 3)
    monkeypatch.setattr(gpus, "_index", None)
    monkeypatch.setattr(gpus.tempfile, "tempdir", str(tmp_path))
    locks: list[FileLock] = []
    monkeypatch.setattr(gpus, "_held", locks)

    def new_worker():
        monkeypatch.setattr(os, "environ", {"CUDA_VISIBLE_DEVICES": visible} if visible else {})
        gpus.claim_gpu()
        gpus.claim_gpu()  # its second slide
        return os.environ["CUDA_VISIBLE_DEVICES"]

    assert [new_worker() for _ in range(3)] == expected
    locks[1].release()  # that worker died
    assert new_worker() == expected[1]


@pytest.mark.slow
def test_a_thousand_slides_with_flat_memory_on_the_client(local, tmp_path):
    content = draw_demo_slide(tmp_path / "small.tiff", side=5).read_bytes()
    (tmp_path / "slides").mkdir()
    for number in range(1000):  # other bytes at the end make another slide, so that nothing is cached
        (tmp_path / "slides" / f"{number}.tiff").write_bytes(content + number.to_bytes(2))
    traced, held = {}, {}

    def measure(event):
        if isinstance(event, Progress) and event.stage == "Predicting" and event.done in (100, 1000):
            tracemalloc.start()
            gc.collect()
            held[event.done] = sum(type(each) in (Future, SlideResult) for each in gc.get_objects())
            traced[event.done] = tracemalloc.get_traced_memory()[0], psutil.Process().memory_info().rss

    with running_cluster(tmp_path, workers=2) as cluster:
        try:
            answers = napari_emmil.predict(
                local.run, tmp_path / "slides", tmp_path / "out", scheduler=cluster.address, report=measure
            )
        finally:
            tracemalloc.stop()
    assert len({each.summary.slide_id for each in answers}) == 1000
    assert len(list((tmp_path / "out" / "patches").iterdir())) == 1000
    heap, resident = np.subtract(traced[1000], traced[100]) / 900
    print(f"For each slide: {heap:.0f} bytes of heap, {resident:.0f} resident")
    assert held[1000] <= held[100] < 20
    assert heap < 20_000  # its row of slides.csv and its summary
    assert resident < 50_000


def test_survival_is_evaluated_on_workers_as_it_is_here(cluster, outcomes, tmp_path):
    options = QUICK | TARGETS["survival"] | {"folds": 2, "test_folds": 1}
    here, there = (
        napari_emmil.evaluate(outcomes.labels, outcomes.slides, tmp_path / name, scheduler=address, **options)
        for name, address in (("here", None), ("there", cluster.address))
    )
    assert [item.value for item in there.values[0].items] == pytest.approx(
        [i.value for i in here.values[0].items]
    )
