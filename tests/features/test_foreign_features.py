"""The files are made up, in the layouts that TRIDENT, CLAM and STAMP write."""

import json
import shutil

import h5py
import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st

import napari_emmil
from napari_emmil.errors import EmmilError, SlideError
from napari_emmil.export.drawing.placement import as_drawn
from napari_emmil.features.foreign_files import read_layout, read_vectors
from napari_emmil.features.imported import complete
from napari_emmil.model.result import read_result
from napari_emmil.prediction.kept_results import RESULTS_FOLDER
from napari_emmil.slides.geometry import Grid, Spacing
from tests.cohorts import rows_of
from tests.outputs import kept_path
from tests.slide_files import write_slide

pytestmark = pytest.mark.usefixtures("fresh_folders")

MPP, SIDE, WIDTH = 0.25, 128, 12
QUICK = {"p1": 50, "p2": 50, "rounds": 1, "evidence": ["histogram", "tails"], "inner_folds": 2}
CUT = {"patch_size": 64, "mpp": [0.5]}


def lattice(x, y, columns, rows, step=SIDE):
    return np.array([(x + i * step, y + j * step) for i in range(columns) for j in range(rows)])


ALIGNED = lattice(256, 128, 9, 5)
CORNERS = {
    "TRIDENT": ALIGNED,
    "STAMP": ALIGNED,
    "CLAM": np.vstack([lattice(37, 301, 5, 5), lattice(851, 90, 4, 5)]),  # two contours
    "touching": np.vstack([lattice(37, 301, 7, 4), lattice(811, 290, 3, 4)]),  # CLAM, two to a cell
    "overlap": lattice(300, 50, 12, 5, step=96),
}


def in_lesion(corners):
    return corners[:, 0] > 800


def write_features(path, layout, corners, tumour=False, seed=0, encoder="uni_v1"):
    features = np.random.default_rng(seed).normal(size=(len(corners), WIDTH)).astype(np.float32)
    features[in_lesion(corners) & tumour, :6] += 5
    path.parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w") as file:
        if layout == "STAMP":
            file["feats"], file["coords"] = features.astype(np.float16), (corners * MPP).astype(np.float32)
            file.attrs.update(extractor=encoder, unit="um", tile_size_um=SIDE * MPP, tile_size_px=64)
        else:
            file["features"], file["coords"] = features, corners
        if layout in ("TRIDENT", "overlap"):
            file["features"].attrs.update(name=path.stem, encoder=encoder)
            file["coords"].attrs.update(
                patch_size=64, patch_size_level0=SIDE, level0_magnification=40, target_magnification=20
            )
    return path


def write_cohort(folder, layout):
    """Only CLAM needs a scale to train."""
    scale = MPP if layout in ("CLAM", "touching") else ""
    rows = [f"s{n}.svs,{'tumour' if n % 2 else 'normal'},{scale}\n" for n in range(8)]
    for n in range(8):
        write_features(folder / "features" / f"s{n}.h5", layout, CORNERS[layout], bool(n % 2), seed=n)
    (folder / "labels.csv").write_text("".join(["slide,label,mpp\n", *rows]))
    return folder / "labels.csv", folder / "features"


def train(folder, layout):
    cut = CUT if layout in ("CLAM", "touching") else {}
    return napari_emmil.train(*write_cohort(folder, layout), folder / "run", **QUICK, **cut)


def blank_slide(path, side=1600):
    path.parent.mkdir(exist_ok=True)
    return write_slide(path, np.full((side, side, 3), 240, np.uint8), mpp=MPP)


@pytest.mark.parametrize("layout", CORNERS)
def test_heatmaps_lie_where_the_patches_were_cut(tmp_path, layout):
    run, corners = train(tmp_path, layout), CORNERS[layout]
    assert (run.model.settings.patch_size, run.model.settings.mpp) == (64, (0.5,))
    new = write_features(tmp_path / "new.h5", layout, corners[::-1], tumour=True, seed=99)
    [answer] = napari_emmil.predict(run, new, tmp_path / "out", slide_mpp=MPP, export=["geojson", "ome-tiff"])
    assert answer.summary.answer.prediction == "tumour"

    rows = rows_of(tmp_path / "out/patches/new.h5.csv")
    boxes = np.array([[int(row[name]) for name in ("x", "y", "width", "height")] for row in rows])
    assert sorted(boxes.tolist()) == sorted([x, y, SIDE, SIDE] for x, y in corners.tolist())
    scores = np.array([float(row["p_tumour"]) for row in rows])
    assert scores[in_lesion(boxes)].min() > scores[~in_lesion(boxes)].max()

    regions = json.loads((tmp_path / "out/geojson/new.h5.geojson").read_text())["features"]
    drawn = shapely.union_all([shapely.geometry.shape(region["geometry"]) for region in regions])
    assert drawn.equals(shapely.union_all(shapely.box(*corners.T, *(corners + SIDE).T)))


@pytest.mark.parametrize("layout", ["STAMP", "CLAM"])
def test_slides_matched_by_name_give_the_scale_and_get_the_result(tmp_path, layout):
    run, slide = train(tmp_path, layout), blank_slide(tmp_path / "slides" / "s1.svs")
    (tmp_path / "features" / "s1.jpg").write_bytes(b"a thumbnail")
    with pytest.raises(SlideError, match="emmil predict RUN FEATURES SLIDES"):
        napari_emmil.analyse(run, slide)
    napari_emmil.predict(run, [tmp_path / "features", slide.parent], tmp_path / "out")

    result = read_result(kept_path(run, slide, folders=[tmp_path / "out" / RESULTS_FOLDER]))
    assert (result.answer.role, result.answer.out_of_fold) == ("trained on", True)
    image = np.full(result.grid.shape, np.nan)
    image[*result.cells.T] = result.probabilities[:, 1]
    image, grid = as_drawn(image, result.grid, result.cells, result.boxes)
    for row in rows_of(tmp_path / "out/patches/s1.h5.csv"):
        for inset in (12, SIDE - 12):
            under = grid.cell_from_point(int(row["x"]) + inset, int(row["y"]) + inset)
            assert image[under] == pytest.approx(float(row["p_tumour"]))

    with pytest.raises(EmmilError, match=r"--export png shows the slide, and .*s0.h5 has none"):
        napari_emmil.predict(run, [tmp_path / "features", slide], tmp_path / "out", export=["png"])
    napari_emmil.predict(run, [tmp_path / "features/s1.h5", slide], tmp_path / "out", export=["png"])
    assert (tmp_path / "out/png/s1.h5.png").exists()
    assert napari_emmil.retrain(run, tmp_path / "again").model.id == run.model.id


def test_cross_validation_and_a_frozen_run(tmp_path):
    run = train(tmp_path, "CLAM")
    for name, options in (("folds", QUICK | CUT | {"folds": 2}), ("frozen", {"run": run})):
        napari_emmil.evaluate(tmp_path / "labels.csv", tmp_path / "features", tmp_path / name, **options)
        assert [row["prediction"] for row in rows_of(tmp_path / name / "slides.csv")] == [
            "normal",
            "tumour",
        ] * 4


def test_a_scale_is_asked_for_and_never_guessed(tmp_path):
    labels, features = write_cohort(tmp_path / "clam", "CLAM")
    with pytest.raises(EmmilError, match=r"s0.h5 does not state how its patches were cut"):
        napari_emmil.train(labels, features, tmp_path / "run")
    with pytest.raises(EmmilError, match="patches 128 px apart"):
        napari_emmil.train(labels, features, tmp_path / "run", patch_size=64, mpp=[0.25])
    labels.write_text(labels.read_text().replace(str(MPP), ""))
    with pytest.raises(EmmilError, match=r"s0.h5 does not state its slide's scale"):
        napari_emmil.train(labels, features, tmp_path / "run", **CUT)
    [answer] = napari_emmil.predict(train(tmp_path, "STAMP"), tmp_path / "features/s0.h5", tmp_path / "out")
    assert answer.failed
    assert "--slide-mpp" in answer.row["note"]


def test_a_nominal_magnification_gives_a_heatmap_but_no_area(tmp_path):
    run, features = train(tmp_path, "TRIDENT"), tmp_path / "features/s1.h5"
    [bare] = napari_emmil.predict(run, features, tmp_path / "bare", export=["geojson"])
    assert (bare.row["prediction"], bare.row["analysed_mm2"]) == ("tumour", None)
    assert "Area" not in (tmp_path / "bare/geojson/s1.h5.geojson").read_text()
    [scaled] = napari_emmil.predict(run, features, tmp_path / "scaled", slide_mpp=0.22)
    assert scaled.row["analysed_mm2"] == pytest.approx(len(ALIGNED) * (SIDE * 0.22e-3) ** 2, abs=1e-6)
    assert rows_of(tmp_path / "bare/patches/s1.h5.csv") == rows_of(tmp_path / "scaled/patches/s1.h5.csv")
    assert napari_emmil.predict(run, features, tmp_path / "image", export=["ome-tiff"])[0].failed

    slide = write_slide(tmp_path / "secret" / "s1.svs", np.full((1600, 1600, 3), 240, np.uint8), mpp=None)
    [paired] = napari_emmil.predict(
        run, [features, slide], tmp_path / "paired", pseudonym_key="a long private phrase"
    )
    assert "--slide-mpp" in paired.row["note"]
    assert "s1" not in paired.row["note"]


def test_clam_patches_cut_at_another_power_are_noticed(tmp_path):
    labels, features = write_cohort(tmp_path, "CLAM")
    write_features(features / "s3.h5", "CLAM", lattice(5, 5, 6, 6, step=64))
    [problem] = napari_emmil.check(labels, features, **CUT).errors
    assert problem.row == 5
    assert "40X (0.25 µm/px), not 20X (0.5 µm/px)" in problem.message
    assert "encoder" not in problem.message


def test_trident_calls_a_third_of_a_micrometre_20x(tmp_path):
    labels, features = write_cohort(tmp_path, "TRIDENT")
    with h5py.File(features / "s0.h5", "r+") as file:
        file["coords"].attrs["level0_magnification"] = 20
    rows = labels.read_text()
    for mpp, errors in ((0.3225, 0), (0.59, 0), (0.25, 1)):
        labels.write_text(rows.replace("s0.svs,normal,", f"s0.svs,normal,{mpp}"))
        assert len(napari_emmil.check(labels, features).errors) == errors


def test_another_encoder_is_refused_and_a_file_with_no_patches_is_left_out(tmp_path):
    labels, features = write_cohort(tmp_path, "TRIDENT")
    with h5py.File(write_features(features / "s0.h5", "TRIDENT", np.empty((0, 2), int)), "r+") as file:
        del file["features"]
        file["features"] = np.empty(0, np.float32)  # as TRIDENT saves it
    cohort = napari_emmil.check(labels, features)
    assert [(p.severity, p.row) for p in cohort.problems if "s0.h5 holds no" in p.message] == [("warning", 2)]
    (features / "patches").mkdir()
    shutil.copy(features / "s1.h5", features / "patches")
    run = napari_emmil.train(labels, features, tmp_path / "run", **QUICK)
    assert len(run.training.slides) == 7
    write_features(features / "s2.h5", "TRIDENT", ALIGNED, encoder="virchow")
    with pytest.raises(EmmilError, match=r"s2.h5 was made unlike most others .*virchow"):
        napari_emmil.train(labels, features, tmp_path / "other", **QUICK)
    answers = napari_emmil.predict(run, features, tmp_path / "out")
    assert [(each.summary is None, each.failed) for each in answers[:3]] == [(1, 0), (0, 0), (1, 1)]


@given(st.integers(0, 5000), st.integers(0, 5000), st.sampled_from([32, 64, 100, 128]), st.integers(0, 999))
def test_neighbours_stay_neighbours_and_keep_their_features(tmp_path_factory, x, y, step, seed):
    corners = np.random.default_rng(seed).permutation(lattice(x, y, 4, 3, step))
    path = write_features(tmp_path_factory.mktemp("h5") / "a.h5", "CLAM", corners, seed=seed)
    found = complete(read_layout(path), MPP, 64, 0.5).embeddings("0" * 8, None)
    boxes = found.header.grid.boxes_from_cells(found.cells) if found.boxes is None else found.boxes
    assert (found.cells - found.cells[0]).tolist() == [
        [row, column] for row in range(3) for column in range(4)
    ]
    rows = [corners.tolist().index(corner) for corner in boxes[:, :2].tolist()]
    with h5py.File(path) as file:
        np.testing.assert_array_equal(found.vectors[0][found.index[0]], file["features"][:][rows])


def test_maps_on_the_grid_are_drawn_as_they_are():
    image, grid = np.ones((1, 1)), Grid(1, 1, 8, 8, Spacing(1, 1))
    assert as_drawn(image, grid, np.zeros((1, 2), int), None) == (image, grid)


def link(file, other):
    file["features"] = h5py.ExternalLink(other, "features")


def link_by_way_of_a_group(file, other):
    file["there"], file["features"] = h5py.ExternalLink(other, "/"), h5py.SoftLink("/there/features")


def raw_storage(file, other):
    file.create_dataset("features", (45, 4), "f4", external=[(other, 0, 720)])


def virtual(file, other):
    layout = h5py.VirtualLayout((45, WIDTH), "f4")
    layout[:] = h5py.VirtualSource(other, "features", (45, WIDTH))
    file.create_virtual_dataset("features", layout)


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        *((each, "links are not followed") for each in (link, link_by_way_of_a_group, raw_storage, virtual)),
        (lambda file, _: None, "needs an array named features"),
        (lambda file, _: file.create_group("features"), "not an array of numbers"),
        (lambda file, _: file.create_dataset("features", data=np.ones(45)), "not slide features"),
        (lambda file, _: file.create_dataset("features", data=np.ones((44, 3))), "one row for each patch"),
        (lambda file, _: file.create_dataset("features", (45, 10**9), "f4", chunks=(1, 8)), "the limit"),
        (lambda file, _: file.create_dataset("features", data=np.full((45, 3), np.nan)), "NaN"),
        (lambda file, _: file.create_dataset("feats", data=np.ones((45, 3))), "STAMP 2 or later"),
    ],
)
def test_files_that_cannot_be_used(tmp_path, spoil, words):
    with h5py.File(tmp_path / "bad.h5", "w") as file:
        file["coords"] = ALIGNED
        spoil(file, str(write_features(tmp_path / "other.h5", "CLAM", ALIGNED)))
    with pytest.raises(SlideError, match=f"bad.h5 cannot be used: .*{words}"):
        complete(read_layout(tmp_path / "bad.h5"), MPP, 64, 0.5).embeddings("0" * 8, None)


def test_damage_that_would_hang_the_hdf5_library(tmp_path, monkeypatch):
    good = write_features(tmp_path / "good.h5", "TRIDENT", ALIGNED)
    content = good.read_bytes()
    texts = content.index(b"GCOL") + 16  # the heap of text attributes
    (tmp_path / "bad.h5").write_bytes(content[:texts] + bytes(64) + content[texts + 64 :])
    with monkeypatch.context() as patch:
        patch.setattr("napari_emmil.features.foreign_files._LAYOUT_SECONDS", 1)
        with pytest.raises(SlideError, match="damaged"):
            read_layout(tmp_path / "bad.h5")
    assert read_layout(good).encoder == "uni_v1"


def test_truncated_files(tmp_path):
    whole = write_features(tmp_path / "a.h5", "TRIDENT", ALIGNED).read_bytes()
    for size in range(0, len(whole), 499):
        (tmp_path / "a.h5").write_bytes(whole[:size])
        with pytest.raises(SlideError, match="damaged"):
            read_vectors(tmp_path / "a.h5", np.arange(45))
