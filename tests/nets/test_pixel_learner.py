from collections import Counter
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pytest

from napari_emmil.errors import StoppedError
from napari_emmil.mil.bags import Lesson
from napari_emmil.nets.training import batches as module
from napari_emmil.nets.training.batches import Examples
from napari_emmil.nets.training.pixel_learner import PixelLearner, cnn_scorers
from napari_emmil.slides.patches import PatchReader
from napari_emmil.slides.slide import open_slide
from tests.nets.plain import FLOAT32
from tests.nets.slides import Slides
from tests.slide_files import texture, write_slide


def batches(slides, lessons, scale=0, epochs=1):
    examples = Examples(lessons, scale, 2, slides.geometry.size)
    return list(examples.batches(slides, epochs, 32, np.random.default_rng(0), FLOAT32, lambda: None))


def signature(example):
    return tuple(example[0][0, :4, 0].tolist())


def true_class_probabilities(learner, bags):
    return np.array([found[..., bag.label] for bag, found in zip(bags, learner.predict(bags), strict=True)])


def test_compact_networks_learn_both_scales_from_scratch(cpu):
    slides = Slides(count=8, side=8, scales=2)
    learner = slides.learner(cpu)
    first, second = (learner.fit(slides.lessons()[:6], index) for index in (0, 1))
    assert second < first
    unseen = true_class_probabilities(learner, slides.bags[6:])
    assert (unseen.dtype, unseen.shape) == (np.float32, (2, 2, 64))
    assert ((unseen > 0.5).mean((0, 2)) > 0.95).all()


@pytest.mark.slow
def test_table_1_learns_from_scratch(cpu):
    slides = Slides(size=200, count=8, side=8)
    learner = slides.learner(cpu)
    learner.fit(slides.lessons()[:6], 0)
    assert (true_class_probabilities(learner, slides.bags[6:]) > 0.5).mean() > 0.95


def test_weights_decide_between_conflicting_labels():
    slides = Slides(count=1, side=24)
    (lesson,) = slides.lessons()
    heavy = replace(lesson, weights=1.6 * lesson.weights)
    light = replace(lesson, labels=1 - lesson.labels, weights=0.4 * lesson.weights)
    learner = slides.learner(FLOAT32)
    learner.fit([heavy, light], 0)
    assert true_class_probabilities(learner, slides.bags).mean() == pytest.approx(0.8, abs=0.07)


@pytest.mark.parametrize(("size", "side"), [(24, 6), (200, 2)])
def test_a_restored_run_repeats_on_any_number_of_cores(size, side):
    slides = Slides(size, count=2, side=side, scales=2)
    unbroken = slides.learner(FLOAT32, epochs=1)
    unbroken.fit(slides.lessons(), 0)
    saved = unbroken.state()
    unbroken.fit(slides.lessons(), 1)
    resumed = slides.learner(replace(FLOAT32, cores=3), epochs=1)
    resumed.restore(saved)
    resumed.fit(slides.lessons(), 1)
    for name, expected in unbroken.weights().items():
        np.testing.assert_array_equal(resumed.weights()[name], expected)
        assert not np.array_equal(saved[name], expected), f"{name} did not learn, or state() is no copy"


def test_seeds_differ():
    first, again, other = (
        Slides().learner(FLOAT32, seed=seed).weights()["0.output.weight"] for seed in (1, 1, 2)
    )
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


def test_a_coarse_patch_is_taught_once_with_the_weights_of_its_cells():
    slides = Slides(count=1, scales=2)
    # Cells (0, 0), (0, 1) and (1, 0) share a coarse patch; (3, 3) is alone in its own.
    lesson = Lesson(
        slides.bags[0], np.array([0, 1, 4, 15]), np.array([0, 0, 1, 1]), np.array([1, 0.5, 0.5, 2])
    )
    (batch,) = batches(slides, [lesson], scale=1)
    assert sorted((signature(one), one[1].tolist()) for one in batch) == [
        ((0, 1, 0, 0), [0.75, 0.25]),
        ((0, 1, 1, 1), [0, 1]),
    ]


def test_unreadable_patches_teach_nothing():
    slides = Slides(count=2)
    slides.unreadable = {1}
    (batch,) = batches(slides, slides.lessons())
    assert {(signature(one)[0], one[1].sum()) for one in batch} == {(0, 1), (1, 0)}


def test_patches_that_fit_in_memory_are_read_once():
    slides = Slides(size=8)
    taught = Counter(signature(one) for batch in batches(slides, slides.lessons(), epochs=3) for one in batch)
    assert len(taught) == len(slides.reads) == 64
    assert set(taught.values()) == {3}


def test_streaming_is_bounded_complete_and_well_mixed(monkeypatch):
    slides = Slides(size=8, count=16, side=8)
    budget = 256
    monkeypatch.setattr(module, "MEMORY_BYTES", budget * 3 * 10**2)
    lessons = sorted(slides.lessons(), key=lambda lesson: lesson.bag.label)
    stream = Examples(lessons, 0, 2, 8).batches(
        slides, 2, 32, np.random.default_rng(0), FLOAT32, lambda: None
    )
    taught = []
    for batch in stream:
        assert len(slides.reads) - len(taught) <= budget
        taught += map(signature, batch)
        numbers = np.array([signature(one)[0] for one in batch])
        assert len(set(numbers)) >= 6
        assert 0.2 < (numbers % 2).mean() < 0.8
    assert len(set(taught[:1024])) == len(set(taught[1024:])) == len(taught) / 2 == 1024
    assert slides.most_open <= 3
    assert slides.open == 0


def test_progress_is_reported_and_can_stop_the_work():
    slides, events = Slides(side=8, scales=2), []
    slides.learner(FLOAT32, epochs=1, report=events.append).fit(slides.lessons(), 0)
    done = [event.done for event in events]
    assert done == sorted(done)
    assert done[-1] == events[-1].total == 256 * 1.25
    assert max(np.diff(done)) <= 32

    def stop(event):
        raise StoppedError

    learner = slides.learner(FLOAT32, report=stop)
    for work in (lambda: learner.fit(slides.lessons(), 0), lambda: learner.predict(slides.bags)):
        with pytest.raises(StoppedError):
            work()
        assert slides.open == 0


def test_the_learner_and_the_saved_scorers_agree_on_a_slide_file(tmp_path):
    slides = Slides(count=1, side=5, scales=2)
    path = write_slide(tmp_path / "slide.tiff", texture(128, 128), downsamples=(1, 4))

    @contextmanager
    def readers(key):
        with open_slide(path) as slide:
            yield PatchReader(slide, slides.geometry)

    learner = PixelLearner(readers, slides.geometry, 2, epochs=1, rounds=0, seed=0, device=FLOAT32)
    learner.fit(slides.lessons(), 0)
    (found,) = learner.predict(slides.bags)
    scorers = cnn_scorers(learner.weights(), slides.geometry, 2, FLOAT32)
    with readers("0") as reader:
        for row, cell in enumerate(slides.bags[0].coords):
            alone = reader.read(cell[None]).pixels
            expected = [scorer(pixels)[0, :2] for scorer, pixels in zip(scorers, alone, strict=True)]
            np.testing.assert_allclose(found[:, row], expected, atol=1e-6)
