import numpy as np

from napari_emmil.features.sources.choose import PIXELS
from napari_emmil.prediction.kept_results import find_result
from napari_emmil.study.study import NO_STUDY
from tests.cohorts import contents, rows_of


def assert_same_tables(folder, expected):
    """slides.csv and every patch table of two outputs of `predict`."""
    tables = [path.relative_to(expected) for path in expected.rglob("*.csv")]
    assert len(tables) > 1
    for table in tables:
        found, wanted = (
            sorted(rows_of(each / table), key=lambda row: row.get("slide", "")) for each in (folder, expected)
        )
        for row, wanted_row in zip(found, wanted, strict=True):
            for column, cell in wanted_row.items():
                if column.startswith(("p_", "smoothed_")):
                    assert abs(float(row[column]) - float(cell)) < 1e-4, (table, column)
                else:
                    assert row[column] == cell, (table, column)


def assert_same_weights(run, expected):
    found, wanted = run.weights(), expected.weights()
    assert found.keys() == wanted.keys()
    for name, array in wanted.items():
        np.testing.assert_allclose(found[name], array, atol=1e-5, err_msg=name)


def kept_path(run, slide, folders=(), study=NO_STUDY):
    """The result that the viewer would show."""
    return find_result(run, PIXELS.ref(slide), study, folders=folders)[1]


def everything(*folders):
    """Every name and byte in them."""
    return b"".join(bytes(name) + content for each in folders for name, content in contents(each).items())
