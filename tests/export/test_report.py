import base64
import io
import re

import numpy as np
import pytest
import shapely
from PIL import Image

from napari_emmil.export.formats import export_slide
from napari_emmil.export.html.model_card import write_model_card
from napari_emmil.export.html.report import CaseSection, Section, write_report
from napari_emmil.model.target import Case
from napari_emmil.slides.slide import open_slide
from napari_emmil.study.reviews import Kind, Note
from napari_emmil.text import percent
from tests.browser import Page, browse
from tests.export.planted import AWKWARD, LESION_COLOUR, make_result, make_run, plant

pytestmark = pytest.mark.usefixtures("fresh_folders")


def decoded(uri):
    return np.asarray(Image.open(io.BytesIO(base64.b64decode(uri.partition(",")[2])))).astype(int)


def section_of(case, name="a.svs", result=None, marks=None):
    with open_slide(case.path) as slide:
        return Section.of(name, case.run.model, result or case.result, slide, marks=marks)


def test_a_browser_shows_text_as_text_on_one_page_and_fetches_nothing(tmp_path, study):
    case = plant(tmp_path, AWKWARD)
    key = case.result.summary.slide_id
    notes = [Note(key, Kind.VERDICT, "a:b"), Note(key, Kind.COMMENT, "<script>{{ 6 * 7 }}</script>")]
    study.reviews.add(notes, "<i>reader</i>", blinded=True)
    with open_slide(case.path) as slide:
        path = export_slide(
            "html", tmp_path, "x5bd", case.run, case.result, slide, study.reviews.of_slide(key)
        )
    pdf = tmp_path / "report.pdf"
    page = browse(path, tmp_path / "profile", f"--print-to-pdf={pdf}")
    for text in (*AWKWARD, notes[1].text, "a:b (<i>reader</i>", "blinded", "Research use only", "90%"):
        assert text in page.text
    assert not page.tags & {"b", "i", "script"}
    assert len(page.links) > 3
    assert all(link.startswith("data:") for link in page.links)
    for secret in (tmp_path.name, "Smith", key, "url("):
        assert secret not in path.read_text(encoding="utf-8")
    assert len(re.findall(rb"/Type /Page\b", pdf.read_bytes())) == 1


def test_top_patches_pins_and_areas_match_the_lesion(tmp_path):
    section = section_of(plant(tmp_path, origin=(90, 30)))
    overview = decoded(section.overview)
    best = [patch for patch in section.patches if patch.probability > 0.5]
    assert len(best) >= 2
    for patch in best:
        assert decoded(patch.image).mean(axis=(0, 1)) == pytest.approx(LESION_COLOUR, abs=6)
        x, y = np.multiply(patch.place, overview.shape[1::-1]).astype(int)
        assert overview[y, x] == pytest.approx(LESION_COLOUR, abs=6)
    assert section.class_mm2 == pytest.approx([69 * 0.032**2, 7 * 0.032**2])
    assert section.left_out_mm2 == pytest.approx({"Pen": 3 * 0.032**2})


def test_a_top_patch_that_a_reviewer_rejected_says_so(tmp_path, study):
    case = plant(tmp_path)
    everywhere = shapely.box(0, 0, *case.pixels.shape[1::-1])
    study.reviews.add(
        [Note(case.result.summary.slide_id, Kind.NOT_DISCRIMINATIVE, "tumour", everywhere)], "reader"
    )
    write_report(
        tmp_path / "a.html",
        case.run.model,
        [section_of(case, marks=study.marks(case.result.summary.slide_id))],
    )
    assert "Marked: not tumour" in Page((tmp_path / "a.html").read_text(encoding="utf-8")).text


def test_a_case_report_flags_doubt_disagreement_and_missing_slides(tmp_path):
    case = plant(tmp_path)
    model, sure = case.run.model, case.result
    doubtful = make_result(
        model, sure.grid, sure.quality, sure.probabilities, plausible=model.classes, unfamiliar=True
    )
    sections = [section_of(case), section_of(case, "b.svs", doubtful)]
    write_report(tmp_path / "one.html", model, sections[:1])
    write_report(
        tmp_path / "two.html",
        model,
        sections,
        CaseSection(
            "P7", Case("tumour", (0.1, 0.9), 0, True, True, False, "One is absent."), "a.svs", ["c.svs"]
        ),
    )
    one, two = (Page((tmp_path / name).read_text(encoding="utf-8")).text for name in ("one.html", "two.html"))
    for text in (
        "P7",
        "decides: a.svs",
        "Uncertain.",
        "Unlike the training",
        "slides disagree",
        "c.svs",
        "One is absent.",
    ):
        assert text in two
        assert text not in one


@pytest.mark.parametrize("encoder", ["smith/uni", "local-dir:/smith"])
def test_model_card_holds_no_path(tmp_path, encoder):
    run = make_run(tmp_path, AWKWARD, encoder=encoder)
    write_model_card(tmp_path / "card.html", run.model)
    text = Page((tmp_path / "card.html").read_text(encoding="utf-8")).text
    assert "smith" not in text
    assert all(part in text for part in (*AWKWARD, "c" * 64, "percentile 80 of its slide"))


@pytest.mark.parametrize("encoder", ["/home/smith/uni", r"C:\Users\smith\uni"])
def test_a_model_cannot_name_its_encoder_by_a_path(tmp_path, encoder):
    with pytest.raises(ValueError, match="its encoder is a path"):
        make_run(tmp_path, AWKWARD, encoder=encoder)


def test_rounding_claims_no_certainty():
    assert [percent(share) for share in (0, 0.004, 0.5, 0.996)] == ["0%", "<1%", "50%", ">99%"]
