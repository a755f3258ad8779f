from math import nan

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from napari_emmil.cohort.covariates import Covariate
from napari_emmil.cohort.options import TableOptions
from napari_emmil.cohort.slide_rows import read_slide_rows
from napari_emmil.errors import CohortError
from tests.cohort.tables import check, saying, write_text


def encoded(*cells):
    return Covariate.from_cells("x", cells).encode(cells)


def test_numbers_with_decimal_commas_and_missing_values():
    values = encoded("61", "47,5", "1,250", "−3", "", "NA", "-", "[Not Available]")
    assert_array_equal(values[:, 0], [61, 47.5, 1.25, -3, nan, nan, nan, nan])


def test_thousands_that_cannot_be_decimals():
    assert_array_equal(
        encoded("1\xa0250", "1.250,5", "1,250.5", "1,250,000")[:, 0], [1250, 1250.5, 1250.5, 1.25e6]
    )


def test_categories_are_one_hot_and_a_new_one_is_missing():
    covariate = Covariate.from_cells("sex", ["M", "F", "f ", "unknown"])
    assert covariate.terms == ["sex = F", "sex = M"]
    assert_array_equal(covariate.encode(["m", "F", "", "other"]), [[0, 1], [1, 0], [nan, nan], [nan, nan]])
    assert Covariate.from_cells("idh", ["+", "-", "None"]).levels == ("+", "-", "None")
    assert Covariate.from_cells("stage", ["1", "2", "2a", "3"]).levels == ("1", "2", "2a", "3")


@pytest.mark.parametrize("cells", [("1,234", "950"), ("1.234", "9,5")])
def test_thousands_or_decimal_is_not_guessed(cells):
    covariate = Covariate.from_cells("psa", cells)
    assert "thousands or a decimal" in covariate.faults(cells)[0]
    assert np.isnan(covariate.encode(cells)[0])


def test_a_number_far_from_the_training_values_counts_as_missing():
    covariate = Covariate.from_cells("age", [*map(str, range(40, 81)), "999"])
    cells = ["40", "95", "25", "999", "21900", "0", "-1", ">89"]
    assert_array_equal(covariate.encode(cells)[:, 0], [40, 95, 25, nan, nan, nan, nan, nan])
    rare = Covariate.from_cells("smoker", ["0"] * 50 + ["1"])
    assert_array_equal(rare.encode(["0", "1", "9"])[:, 0], [0, 1, nan])


def test_check_names_a_covariate_that_nearly_determines_the_label(tmp_path):
    rows = [
        f"s{i},p{i},{'GBM' if i < 20 else 'LGG' if i < 30 else 'OD'},{'wt' if 0 < i < 21 else 'mutant'},"
        f"{90 - i},{'FM'[i % 2]},{i * 17 % 40 if i != 5 else '>89'},id{i}"
        for i in range(40)
    ]
    table = "slide,patient,label,IDH,ki67,sex,age,id\n" + "\n".join(rows)
    names = ["idh", "ki67", "sex", "age", "id", "weight"]
    cohort = check(tmp_path, table, [f"s{i}.svs" for i in range(40)], covariates=names)
    assert [name for name in names if saying(cohort, f"'{name}' nearly determines")] == ["idh", "ki67"]
    assert saying(cohort, "'GBM' from the rest with 95%") == [("warning", None)]
    assert saying(cohort, "'>89' is not a number") == [("error", 7)]
    assert saying(cohort, "'id' is read as categories") == saying(cohort, "categories") == [("warning", None)]
    assert saying(cohort, "no column 'weight'") == [("error", None)]


def test_a_table_for_prediction_needs_no_labels(tmp_path):
    table = "Slide;Patient;mpp;Age\nx/a;p1;0,25;61\ny/a;p2;;50\nb;P1;;61\nelsewhere;p3;?!;70\n"
    table = write_text(tmp_path / "t.csv", table)
    slides = [tmp_path / name for name in ("b.svs", "x/a.svs", "new.svs")]
    *found, new = map(read_slide_rows(table, slides, TableOptions(), ["age"]).found.get, slides)
    assert [(m.patient, m.mpp, m.columns["age"]) for m in found] == [("P1", None, "61"), ("P1", 0.25, "61")]
    assert new is None
    with pytest.raises(CohortError, match="no column 'sex'"):
        read_slide_rows(table, slides, TableOptions(), ["sex"])
    with pytest.raises(CohortError, match="names any of these slides"):
        read_slide_rows(table, slides[2:], TableOptions())
    with pytest.raises(CohortError, match="could be any of"):
        read_slide_rows(table, [tmp_path / "b.svs", tmp_path / "b.tiff"], TableOptions())
