"""Grades, numbers and times as people write them."""

import pytest

from napari_emmil import EmmilError, check
from napari_emmil.cohort.outcomes import parse_event
from tests.evaluation.cohorts import write_rows
from tests.outcomes import GRADES, TARGETS


@pytest.fixture
def checked(outcomes, tmp_path):
    """With some cells replaced, by their place among the rows and their column."""

    def call(cells=None, **options):
        rows = [dict(row) for row in outcomes.rows]
        for (place, column), cell in (cells or {}).items():
            rows[place][column] = cell
        return check(write_rows(tmp_path / "labels.csv", rows), outcomes.slides, **options)

    return call


@pytest.mark.parametrize("form", ["{}", "{}.5", "0,{}1", "{}%", "{} months", "2020-01-{:02}"])
def test_numbers_and_times_never_become_classes_unasked(checked, outcomes, form):
    cells = {(row, "grade"): form.format(row % 12 + 1) for row in range(len(outcomes.rows))}
    (error,) = checked(cells, label_column="grade").errors
    assert "looks like a number or a time" in error.message
    assert len(checked(cells, label_column="grade", target="classes").classes) == 12


def test_a_few_numbered_grades_stay_usable_and_are_ordered_as_numbers(checked, outcomes):
    cells = {(row, "grade"): str((6, 10, 7)[row % 3]) for row in range(len(outcomes.rows))}
    as_classes = checked(cells, label_column="grade")
    assert not as_classes.errors
    assert any("--target ordinal" in problem.message for problem in as_classes.problems)
    assert checked(cells, label_column="grade", target="ordinal").classes == ("6", "7", "10")


def test_grades_in_words_need_their_order(checked):
    assert "--order" in checked(label_column="grade", target="ordinal").errors[0].message
    assert "'severe'" in checked(label_column="grade", order="mild,moderate").errors[0].message
    assert checked(label_column="grade", order="Severe, moderate,MILD").classes == GRADES[::-1]


def test_events_are_read_as_people_write_them():
    for cell in ("1", "1.0", "1:DECEASED", "Dead", "TRUE", "yes", "1:Recurred/Progressed", "relapse"):
        assert parse_event(cell) is True
    for cell in ("0", "0:LIVING", "Alive", "false", "No", "Censored", "Disease Free", "no recurrence"):
        assert parse_event(cell) is False
    assert [parse_event(cell) for cell in ("2", "lost", "not dead")] == [None] * 3


def test_faults_are_named_by_row_and_missing_outcomes_are_left_out(checked, outcomes):
    cells = {(2, "OS months"): "-3", (3, "status"): "2", (0, "OS months"): "999"}
    cells |= {(4, "OS months"): "NA", (5, "status"): "[Not Available]"}
    cohort = checked(cells, **TARGETS["survival"])
    errors = {problem.row: problem.message for problem in cohort.errors}
    assert sorted(errors) == [2, 4, 5]
    assert ("different times" in errors[2], "negative" in errors[4], "no known event" in errors[5]) == (
        True,
    ) * 3
    assert [path.name for _, path in cohort.unused] == [row["slide"] for row in outcomes.rows[4:6]]

    cohort = checked({(2, "ki67"): "1,5", (3, "ki67"): "1.50"}, **TARGETS["number"])
    assert not cohort.errors
    assert [entry.outcome.value for entry in cohort.entries if entry.row in (4, 5)] == [1.5, 1.5]
    assert checked({(2, "ki67"): "<1"}, **TARGETS["number"]).errors[0].row == 4


def test_what_could_be_read_two_ways_is_refused(checked, outcomes):
    flags = {(row, "censorship"): str(row % 2) for row in range(len(outcomes.rows))}
    with pytest.raises(EmmilError, match="could mean an event or none"):
        checked(flags, time_column="OS months", event_column="censorship")
    with pytest.raises(EmmilError, match="--time-column"):
        checked(target="survival")
    with pytest.raises(EmmilError, match="only for --target survival"):
        checked(target="number", time_column="OS months")
    assert "cannot be a covariate" in checked(covariates="status", **TARGETS["survival"]).errors[0].message
