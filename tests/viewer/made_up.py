"""A folder of tiny slides with made-up results, kept where the viewer looks for them."""

from types import SimpleNamespace

import numpy as np

from napari_emmil.cohort.check import check_cohort
from napari_emmil.model.result import write_result
from napari_emmil.prediction.kept_results import ResultKey
from napari_emmil.slides.files import slide_id
from napari_emmil.slides.geometry import Grid, Spacing
from tests.export.planted import CLASSES, make_result, make_run
from tests.slide_files import texture, write_slide

# slide: label, patient, P(tumour), unfamiliar
SLIDES = {
    "s1.tif": ("normal", "Ames", 0.02, False),
    "s2.tif": ("normal", "<b>x</b>", 0.01, False),
    "s3.tif": ("tumour", "P3", 0.55, False),
    "s4.tif": ("tumour", "Ames", 0.95, False),
    "s5.tif": ("normal", "P5", 0.9, True),
    "s10.tif": ("tumour", "P10", 0.8, False),
}


def made_up_result(run, identity, tumour, unfamiliar=False):
    return make_result(
        run.model,
        Grid(3, 4, 64.0, 64.0, Spacing(0.5, 0.5)),
        np.ones((3, 4), np.uint8),
        np.tile([1 - tumour, tumour], (12, 1)),
        slide_id=identity,
        prediction=CLASSES[tumour > 0.5],
        probabilities=(1 - tumour, tumour),
        plausible=CLASSES if 0.3 < tumour < 0.7 else (CLASSES[tumour > 0.5],),
        unfamiliar=unfamiliar,
    )


def keep(result):
    summary = result.summary
    write_result(ResultKey(summary.run_id, summary.slide_id, summary.inputs).cache_path, result)


def make_up(folder):
    """`slides`, their `cohort`, a `run`, and each slide's id by name in `ids`."""
    run, ids, lines = make_run(folder / "run"), {}, ["slide,label,patient"]
    for seed, (name, (label, patient, *answer)) in enumerate(SLIDES.items()):
        ids[name] = slide_id(write_slide(folder / "slides" / name, texture(192, 256, seed)))
        keep(made_up_result(run, ids[name], *answer))
        lines.append(f"{name},{label},{patient}")
    (folder / "table.csv").write_text("\n".join(lines))
    cohort = check_cohort(folder / "table.csv", folder / "slides")
    return SimpleNamespace(slides=folder / "slides", cohort=cohort, run=run, ids=ids)
