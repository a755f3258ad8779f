"""A made-up run, and a slide whose result marks exactly its dark lesion. No network is involved."""

from dataclasses import dataclass

import numpy as np

from napari_emmil.mil.fusion.regression import Feature, Regression
from napari_emmil.mil.thresholds import PERCENTILES, SIGMAS, Selection
from napari_emmil.model.answer import Answer
from napari_emmil.model.record import Model, Training, TrainingSlide
from napari_emmil.model.result import Inputs, SlideResult, Summary
from napari_emmil.model.run import CLASS_SCORES, Run, write_run
from napari_emmil.settings import Settings
from napari_emmil.slides.geometry import Grid, Spacing
from napari_emmil.slides.tissue.quality import Quality
from tests.slide_files import write_slide

CLASSES = ("normal", "tumour")
AWKWARD = ("<b>x</b>", "=1+1", "a:b", "$x$", 'Größe, "&amp;"')
CLASS_THRESHOLD = 0.5
SPACING = Spacing(0.43, 0.61)
SHAPE = (500, 900)
LESION_COLOUR, TISSUE_COLOUR = (60, 20, 110), (235, 170, 205)


def make_run(folder, classes=CLASSES, *, labels=None, sigma=0.0, **settings):
    """`labels` gives the label of each training slide by its id."""
    zeros = (0.0,) * len(classes)
    model = Model(
        id="abcdef012345",
        settings=Settings(
            background_class="normal" if "normal" in classes else "auto",
            **{"patch_size": 64, "mpp": (0.5,)} | settings,
        ),
        classes=classes,
        patch_classes=classes,
        background="normal" if "normal" in classes else None,
        selection=Selection(80, 80, sigma),
        search=(),
        history=(),
        encoder_checksum="c" * 64,
        members=1,
        scale_weights=(1.0,),
        evidence=("histogram",),
        covariates=(),
        features=(Feature("histogram", "share"),),
        regression=Regression((0.0,), (zeros,), zeros),
        plausible_from=(0.3,) * len(classes),
        unfamiliar_from=1.0,
        patients_by_class=(7,) * len(classes),
    )
    unused = dict.fromkeys(["mpp", "held_out_by", "regression_fold", "probabilities"])
    unused |= {"path": folder, "grid": Grid(1, 1, 64, 64, SPACING)}
    training = Training(
        labels=folder / "labels.csv",
        slides_folder=folder,
        table_options={},
        request="",
        created="",
        device="cpu",
        corrected_locations=0,
        slides=tuple(
            TrainingSlide(name=key, slide_id=key, patient=key, label=label, **unused)
            for key, label in (labels or {}).items()
        ),
        fold_regressions=(),
    )
    scores = np.full((len(classes), len(SIGMAS), len(PERCENTILES)), CLASS_THRESHOLD, np.float32)
    write_run(folder, model, {CLASS_SCORES: scores}, (training, {}))
    return Run(folder)


def make_result(model, grid, quality, scores, *, slide_id="0123456789ab", origin=(0, 0), **answer):
    """`scores` are (n, classes) for the tissue cells. The answer is the last class unless given."""
    count = len(model.classes)
    fields = {
        "prediction": model.classes[-1],
        "probabilities": (*[0.1 / (count - 1)] * (count - 1), 0.9),
        "plausible": model.classes[-1:],
        "unfamiliar": False,
        "role": "new",
        "out_of_fold": False,
        "features": (0.0,),
        "terms": ((0.0,) * count,),
        "intercept": (0.0,) * count,
    }
    summary = Summary(
        slide_id=slide_id,
        run_id=model.id,
        inputs=Inputs(),
        grid=grid,
        locations=len(scores),
        bounds_origin=origin,
        scale_weights=(1.0,),
        answer=Answer(**fields | answer),
        note="",
    )
    cells = np.argwhere(quality == Quality.TISSUE).astype(np.int32)
    blank = np.zeros((len(cells), count), np.float32)
    return SlideResult(summary, quality, cells, scores[None].astype(np.float32), blank[:, 0], blank, blank)


@dataclass
class Planted:
    run: Run
    result: SlideResult
    path: object
    pixels: np.ndarray

    @property
    def lesion(self):
        return (self.pixels == LESION_COLOUR).all(axis=2)


def plant(folder, classes=CLASSES, *, origin=(0, 0), **run_options):
    """Cells are fractional and not square. The lesion is of the last class, near the far corner."""
    run = make_run(folder / "run", classes, **run_options)
    grid = Grid.covering(*SHAPE[::-1], SPACING, run.model.geometry)
    quality = np.zeros(grid.shape, np.uint8)
    quality[1:9, 2:12] = Quality.TISSUE
    quality[3, 4], quality[1, 2:5] = Quality.GLASS, Quality.PEN
    lesion = np.zeros(grid.shape, bool)
    lesion[5:8, 9:11] = lesion[7, 8] = True
    rows = ((np.arange(SHAPE[0]) + 0.5) * SPACING.y // 32).astype(int)
    columns = ((np.arange(SHAPE[1]) + 0.5) * SPACING.x // 32).astype(int)
    kinds = ((quality > 0).astype(int) + lesion)[np.ix_(rows, columns)]
    pixels = np.array([(255, 255, 255), TISSUE_COLOUR, LESION_COLOUR], np.uint8)[kinds]
    tissue = quality == Quality.TISSUE
    probabilities = np.zeros((tissue.sum(), len(classes)))
    probabilities[:, -1] = np.where(lesion[tissue], 0.9, np.linspace(0.01, 0.1, tissue.sum()))
    probabilities[:, 0] = 1 - probabilities[:, -1]
    result = make_result(run.model, grid, quality, probabilities, origin=origin)
    return Planted(run, result, write_slide(folder / "Smith-1954.tif", pixels, SPACING), pixels)
