"""Make the pictures of the manual from the synthetic demo.

    emmil demo --no-gui --out DIR
    xvfb-run -a -s "-screen 0 1920x1080x24" python docs/screenshots.py DIR

It works in a temporary folder, so DIR, your reviews and your napari settings stay as they are.
"""

import argparse
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import chdir
from pathlib import Path

from napari.settings import get_settings
from PIL import Image, ImageChops
from qtpy.QtTest import QTest
from qtpy.QtWidgets import QWidget

from napari_emmil.model.run import Run
from napari_emmil.study.reviews import Kind
from napari_emmil.viewer.app import open_viewer
from napari_emmil.viewer.panel import Panel, panel_of
from napari_emmil.viewer.session import maps
from napari_emmil.viewer.tabs.prediction.explanation import WhyThisAnswer
from napari_emmil.viewer.tabs.review.patch_browser import LEAST

IMAGES = Path(__file__).absolute().parent / "images"
_PATIENCE_SECONDS = 900


def scenes(panel: Panel) -> Iterator[tuple[str, QWidget]]:
    """Set up each picture in turn, and yield its name and what it shows."""
    session, window = panel.session, panel.window

    def wait(condition: Callable[[], object] = lambda: True) -> None:
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while not condition() or session.jobs.busy:
            if session.error or time.monotonic() > deadline:
                raise SystemExit(session.error or "Gave up waiting.")
            QTest.qWait(100)
        QTest.qWait(1500)  # for tiles and thumbnails

    def show_slide(path: Path) -> None:
        session.open_slide(path.absolute())
        wait(lambda: session.result)

    session.reviewer = "reviewer"
    panel.studies.create(Path("my-study"))
    (mixed,) = Path("unseen").absolute().glob("*mixed*")
    session.use_run(Run("run"))
    session.open_slides([mixed, *Path("unseen").absolute().iterdir()])
    session.choose_table(Path("labels.csv").absolute(), Path("slides").absolute())
    slides = panel.show_tab("Slides")
    wait(lambda: session.result and session.cohort and not slides.catalogue.busy)
    slides.analyse.click()
    wait(lambda: all(item.kept for item in slides.catalogue.items.values()))
    slides.order.setCurrentText("Worth my time")
    show_slide(mixed)
    session.pick_class("spindle-cell")
    why = panel.tab("Prediction").findChild(WhyThisAnswer)
    why.header.setChecked(True)
    wait()
    wait(lambda: not panel.tab("Review").browser.gallery.thumbnails.busy)
    yield "viewer", window

    window.resize(1366, 768)
    prediction = panel.show_tab("Prediction")
    why.draw.click()
    wait()
    prediction.scroller.ensureWidgetVisible(why, 0, 0)
    wait()
    yield "why", window
    why.header.setChecked(False)

    train = panel.show_tab("Train")
    train.settings_form.show(session.run.model.settings.model_copy(update={"corrections": True}))
    for box, name in ((train.labels, "labels.csv"), (train.slides, "slides")):
        box.line_edit.value = name  # relative, so that no picture shows where this machine keeps them
    wait(lambda: session.plan)
    yield "train", train

    panel.show_tab("Slides")
    session.paths = ()
    wait(lambda: not slides.catalogue.busy)
    session.show_map(maps.RESEMBLANCE)
    show_slide(slides.worklist.slides[0].path)
    yield "slides", window

    trained_on = (each for each in session.run.training.slides if len(session.run.rounds(each.slide_id).kept))
    show_slide(next(each.path for each in trained_on if each.label == "spindle-cell"))
    panel.show_tab("Thresholds")
    session.show_map(maps.REGION)
    wait()
    yield "thresholds", window

    review = panel.show_tab("Review")
    session.show_map(None)
    review.browser.lists.setCurrentText(LEAST)
    wait()
    review.browser.step(1)
    for _ in range(3):
        review.marking.mark(Kind.NOT_DISCRIMINATIVE)
        wait()
    yield "review", window

    review.retrain.click()
    wait(lambda: review.changes.comparison and session.result)
    yield "changes", review

    evaluate = panel.show_tab("Evaluate")
    evaluate.form.folds.setValue(2)
    evaluate.start.click()
    wait(lambda: evaluate.folder)
    yield "evaluate", evaluate


def save(widget: QWidget, path: Path) -> None:
    widget.grab().save(str(path))
    picture = Image.open(path).convert("RGB")
    ground = Image.new("RGB", picture.size, picture.getpixel((0, picture.height - 1)))
    bottom = ImageChops.difference(picture, ground).getbbox()[3]  # a tab's empty foot is cut off
    picture = picture.crop((0, 0, picture.width, min(picture.height, bottom + 12)))
    picture.quantize(256, Image.Quantize.FASTOCTREE, dither=Image.Dither.NONE).save(path, optimize=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("demo", type=Path, help="the folder that 'emmil demo' wrote")
    parser.add_argument("--until", metavar="NAME", help="stop after this picture; the last two need training")
    arguments = parser.parse_args()
    IMAGES.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as folder:
        shutil.copytree(arguments.demo, folder, dirs_exist_ok=True)
        os.environ["EMMIL_DATA"] = str(Path(folder, "reviews"))
        get_settings(Path(folder, "napari.yaml")).application.gui_notification_level = "error"
        with chdir(folder):
            viewer = open_viewer()
            viewer.window.resize(1860, 1000)
            try:
                for name, widget in scenes(panel_of(viewer)):
                    save(widget, IMAGES / f"{name}.png")
                    if name == arguments.until:
                        break
            finally:
                viewer.close()


if __name__ == "__main__":
    main()
