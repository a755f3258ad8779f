import csv
import os

import numpy as np
import pytest

from napari_emmil.errors import EmmilError
from napari_emmil.export.pseudonyms import pseudonym
from napari_emmil.export.tables import slide_row, write_patches, write_table
from napari_emmil.text import unguard_cell
from tests.export.planted import AWKWARD, plant


def read(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def test_slide_rows_have_the_same_columns_with_and_without_an_answer(tmp_path):
    case = plant(tmp_path)
    model = case.run.model
    rows = [slide_row("blank.svs", model, None, "No tissue."), slide_row("a b.svs", model, case.result)]
    write_table(tmp_path / "slides.csv", rows)
    blank, answered = read(tmp_path / "slides.csv")
    assert list(blank)[:6] == ["slide", "prediction", "p_normal", "p_tumour", "uncertain", "unfamiliar"]
    assert {key: text for key, text in blank.items() if text} == {"slide": "blank.svs", "note": "No tissue."}
    assert (answered["prediction"], answered["p_tumour"], answered["uncertain"]) == ("tumour", "0.9", "false")
    assert float(answered["left_out_pen_mm2"]) == pytest.approx(3 * 0.032**2)
    assert float(answered["left_out_blur_mm2"]) == 0
    assert float(answered["analysed_mm2"]) == pytest.approx(76 * 0.032**2)


def test_text_is_no_formula_and_numbers_stay_numbers(tmp_path):
    texts = [*AWKWARD, "@SUM(A1)", "-x", "two\nlines"]
    write_table(tmp_path / "t.csv", [{"=head": text, "n": -1.5, "gap": np.nan} for text in texts])
    rows = read(tmp_path / "t.csv")
    assert [unguard_cell(row["'=head"]) for row in rows] == texts
    assert not any(row["'=head"].startswith(tuple("=+-@")) for row in rows)
    assert {(row["n"], row["gap"]) for row in rows} == {("-1.5", "")}


def test_patch_rows_lie_on_their_tissue(tmp_path):
    case = plant(tmp_path, origin=(100, 40))
    write_patches(tmp_path / "p.csv", case.run, case.result)
    rows = read(tmp_path / "p.csv")
    assert ",".join(rows[0]) == (
        "x,y,width,height,p_normal,p_tumour,smoothed_normal,smoothed_tumour,discriminative"
    )
    marked = np.zeros_like(case.lesion)
    for row in rows:
        x, y, width, height = (int(row[key]) for key in ("x", "y", "width", "height"))
        marked[y : y + height, x : x + width] = float(row["p_tumour"]) > 0.5
    assert np.array_equal(marked, case.lesion)
    scores = np.array([float(row["smoothed_tumour"]) for row in rows])
    kept = scores >= np.percentile(scores, 80, method="inverted_cdf")
    assert [row["discriminative"] for row in rows] == [str(int(keep)) for keep in kept]


def test_a_training_slide_is_discriminative_for_its_own_label(tmp_path):
    case = plant(tmp_path, ("a", "b"), labels={"0123456789ab": "a"})
    write_patches(tmp_path / "p.csv", case.run, case.result)
    assert case.result.answer.prediction == "b"
    for row in read(tmp_path / "p.csv"):
        assert row["discriminative"] == str(int(float(row["p_a"]) > 0.5))


def test_pseudonyms_depend_on_the_key():
    # Test case 4 of RFC 4231.
    assert pseudonym(bytes(range(1, 26)).decode(), os.fsdecode(b"\xcd" * 50)) == "x82558a389a443c0e"
    assert pseudonym("one secret phrase", "P7") != pseudonym("another phrase", "P7")
    with pytest.raises(EmmilError, match="guess"):
        pseudonym(" ", "P7")
