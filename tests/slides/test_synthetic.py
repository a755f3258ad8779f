import csv

import numpy as np
import openslide
import pytest
from skimage.measure import label, regionprops

from napari_emmil.slides.geometry import PatchGeometry
from napari_emmil.slides.slide import open_slide
from napari_emmil.slides.synthetic.cohort import CLASSES, MPP, PATCH_SIZE, draw_demo_cohort, draw_demo_slide
from napari_emmil.slides.tissue.find import find_tissue


def test_cohort_has_a_table_and_distinct_unseen_slides(tmp_path):
    cohort = draw_demo_cohort(tmp_path, per_class=2, side=4, unseen_side=4)
    rows = list(csv.DictReader(cohort.labels.read_text().splitlines()))
    assert sorted(row["label"] for row in rows) == sorted(CLASSES * 2)
    assert {cohort.slides / row["slide"] for row in rows} == set(cohort.slides.iterdir())
    assert "mixed" in cohort.unseen[0].name
    assert len({path.read_bytes() for path in [*cohort.slides.iterdir(), *cohort.unseen]}) == 9


def test_seed_decides_the_slide(tmp_path):
    drawn = [draw_demo_slide(tmp_path / "a.tiff", seed=seed, side=4).read_bytes() for seed in (1, 1, 2)]
    assert drawn[0] == drawn[1] != drawn[2]


@pytest.mark.parametrize(
    ("name", "least", "most"), [("round-cell", 0, 0.05), ("mixed", 0.1, 0.5), ("spindle-cell", 0.7, 1)]
)
def test_classes_differ_in_the_shape_of_their_nuclei(tmp_path, name, least, most):
    path = draw_demo_slide(tmp_path / "a.tiff", name, side=20)
    with open_slide(path) as slide:
        assert slide.spacing == pytest.approx((MPP[0],) * 2)
        assert 150 <= len(find_tissue(slide, PatchGeometry(PATCH_SIZE, MPP)).cells) <= 300
    with openslide.OpenSlide(path) as slide:
        red = np.asarray(slide.read_region((0, 0), 0, slide.dimensions))[..., 0]
    nuclei = [nucleus for nucleus in regionprops(label(red < 150)) if 45 < nucleus.area < 75]
    elongated = [nucleus.axis_major_length > 2.3 * nucleus.axis_minor_length for nucleus in nuclei]
    assert least <= np.mean(elongated) <= most
