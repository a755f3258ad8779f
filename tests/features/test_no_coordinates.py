"""Features that do not say where their patches lay. The files are made up."""

import subprocess
import sys

import h5py
import numpy as np
import pytest
import torch

import napari_emmil
from napari_emmil.errors import EmmilError, SlideError
from napari_emmil.features.foreign_files import read_layout, read_vectors
from napari_emmil.features.sources.choose import find_files
from tests.cohorts import rows_of
from tests.features.test_foreign_features import CORNERS, CUT, MPP, QUICK, write_cohort

pytestmark = pytest.mark.usefixtures("fresh_folders")


def bag(seed, tumour, patches=40):
    features = np.random.default_rng(seed).normal(size=(patches, 12)).astype(np.float32)
    features[:10, :6] += 5 * tumour
    return features


def save(path, features):
    path.parent.mkdir(exist_ok=True)
    if path.suffix == ".pt":
        torch.save(torch.from_numpy(features), path)
    elif path.suffix == ".npy":
        np.save(path, features)
    else:
        with h5py.File(path, "w") as file:
            file["features"] = features
    return path


@pytest.fixture
def cohort(tmp_path):
    for n in range(9):
        save(tmp_path / f"features/s{n}{('.pt', '.npy', '.h5')[n % 3]}", bag(n, n % 2, 40 * (n < 8)))
    (tmp_path / "features/umap.png").write_bytes(b"a figure")
    rows = "".join(f"s{n}.svs,{('normal', 'tumour')[n % 2]}\n" for n in range(9))
    (tmp_path / "labels.csv").write_text("slide,label\n" + rows)
    return tmp_path / "labels.csv", tmp_path / "features"


def test_they_train_predict_and_evaluate_with_nothing_asked(tmp_path, cohort):
    run = napari_emmil.train(*cohort, tmp_path / "run", **QUICK)
    assert (run.model.selection.sigma, len(run.training.slides)) == (0, 8)
    assert napari_emmil.retrain(run, tmp_path / "again").model.id == run.model.id

    order = np.random.default_rng(0).permutation(40)
    save(tmp_path / "new/a.pt", bag(99, True))
    save(tmp_path / "new/b.npy", bag(99, True)[order])
    first, shuffled = napari_emmil.predict(run, tmp_path / "new", tmp_path / "out", slide_mpp=0.5)
    assert (first.row["prediction"], first.row["analysed_mm2"]) == ("tumour", None)
    assert shuffled.row["p_tumour"] == pytest.approx(first.row["p_tumour"], abs=1e-5)
    patches = rows_of(tmp_path / "out/patches/b.npy.csv")
    assert "x" not in patches[0]
    suspects = sorted(patches, key=lambda row: float(row["p_tumour"]))[-10:]
    assert sorted(order[int(row["patch"])] for row in suspects) == list(range(10))
    with pytest.raises(EmmilError, match="no coordinates"):
        napari_emmil.predict(run, tmp_path / "new", tmp_path / "maps", export=["geojson"])
    [other] = napari_emmil.predict(run, save(tmp_path / "wide.npy", np.ones((5, 13))), tmp_path / "wide")
    assert other.failed

    for name, options in (("folds", QUICK | {"folds": 2}), ("frozen", {"run": run})):
        napari_emmil.evaluate(*cohort, tmp_path / name, **options)
        answers = [row["prediction"] for row in rows_of(tmp_path / name / "slides.csv")]
        assert answers == ["normal", "tumour"] * 4


def test_checking_them_leaves_torch_out_of_the_process(cohort):
    code = "import sys, napari_emmil as e; print(len(e.check(*sys.argv[1:]).entries), 'torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code, *cohort], text=True).split() == ["8", "False"]


def test_a_twin_gives_its_coordinates_once_the_patches_are_described(tmp_path):
    labels, features = write_cohort(tmp_path, "CLAM")
    placed = features.rename(tmp_path / "h5_files")
    for path in placed.iterdir():
        with h5py.File(path) as file:
            save(tmp_path / "pt_files" / f"{path.stem}.pt", file["features"][:])
    for folder in (tmp_path, tmp_path / "pt_files"):
        cohort = napari_emmil.check(labels, folder)
        assert (len(cohort.entries), cohort.errors) == (8, [])
        assert "twins have the coordinates" in cohort.problems[-1].message

    run = napari_emmil.train(labels, tmp_path / "pt_files", tmp_path / "run", **QUICK, **CUT)
    napari_emmil.predict(run, tmp_path / "pt_files/s1.pt", tmp_path / "out", slide_mpp=MPP)
    corners = [[int(row["x"]), int(row["y"])] for row in rows_of(tmp_path / "out/patches/s1.pt.csv")]
    assert sorted(corners) == sorted(CORNERS["CLAM"].tolist())
    [alone] = napari_emmil.predict(run, save(tmp_path / "alone.pt", bag(0, 0)), tmp_path / "alone")
    assert "no coordinates" in alone.row["note"]

    run = napari_emmil.train(labels, tmp_path / "pt_files", tmp_path / "bare", **QUICK)
    assert napari_emmil.retrain(run, tmp_path / "again").model.id == run.model.id
    assert napari_emmil.predict(run, placed / "s1.h5", tmp_path / "new")[0].row["prediction"] == "tumour"


def test_a_tensor_in_the_old_format_is_named_as_such(tmp_path):
    torch.save(torch.ones(6, 4), tmp_path / "a.pt", _use_new_zipfile_serialization=False)
    with pytest.raises(SlideError, match=r"predates PyTorch 1\.6"):
        read_vectors(tmp_path / "a.pt", np.array([1]))


@pytest.mark.parametrize(
    "form",
    [
        lambda x: x.bfloat16(),
        lambda x: x.half()[None],
        lambda x: x.T.contiguous().T.double().requires_grad_(),
        lambda x: {"coords": x[:, :2], "features": x, "slide": "a"},
    ],
)
def test_tensors_as_people_save_them(tmp_path, form):
    values = torch.arange(24.0).reshape(6, 4)
    torch.save(form(values), tmp_path / "a.pt")
    np.testing.assert_array_equal(read_vectors(tmp_path / "a.pt", np.array([1, 4])), values[[1, 4]])


class Touches:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return open, (self.path, "w")


def test_other_objects_are_never_loaded(tmp_path):
    torch.save(Touches(tmp_path / "touched"), tmp_path / "a.pt")
    np.save(tmp_path / "a.npy", np.array([Touches(tmp_path / "touched")]))
    (tmp_path / "cut.pt").write_bytes(save(tmp_path / "b.pt", bag(0, 0)).read_bytes()[:900])
    save(tmp_path / "slide.npy", np.ones(12))
    causes = {"a.pt": "plain tensor", "a.npy": "", "cut.pt": "damaged", "slide.npy": "not slide features"}
    for name, cause in causes.items():
        with pytest.raises(SlideError, match=f"{name}.*{cause}"):
            read_layout(tmp_path / name)
    assert not (tmp_path / "touched").exists()


def test_coordinates_alone_are_not_taken_for_features(tmp_path):
    corners = np.arange(40).reshape(20, 2) * 256
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["coordinates"] = corners.astype(float)
    for path in (tmp_path / "a.h5", save(tmp_path / "b.npy", corners)):
        with pytest.raises(SlideError, match="Choose patch features"):
            read_layout(path)


def test_an_array_beside_an_hdf5_file_of_its_name_is_no_second_slide(tmp_path):
    files = [save(tmp_path / name, bag(0, 0)) for name in ("a.h5", "a.npy", "b.npy")]
    assert find_files(tmp_path) == [files[0], files[2]]
