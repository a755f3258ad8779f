import shutil
import threading
from dataclasses import replace

import numpy as np
import openslide
import pytest
from PIL import Image
from scipy.special import softmax

import napari_emmil
from napari_emmil.errors import EmmilError, StoppedError
from napari_emmil.features.block_order import block_order, glimpses, unfocused
from napari_emmil.features.events import CellsScored, TissueFound
from napari_emmil.progress import READING_PATCHES, Progress
from napari_emmil.slides.geometry import Box, Grid, Spacing
from napari_emmil.slides.patches import split_blocks
from napari_emmil.slides.synthetic.cohort import draw_demo_slide
from napari_emmil.slides.tissue.quality import Quality, screen_patches
from napari_emmil.store.cache import Cache
from tests.cohorts import PRETRAINED, contents, rows_of
from tests.outputs import kept_path
from tests.slide_files import spoil_tile, write_slide


def pixels_of(path):
    with openslide.OpenSlide(path) as slide:
        return np.asarray(slide.read_region((0, 0), 0, slide.dimensions).convert("RGB"))


def test_the_tables_have_the_documented_columns(tiny, any_run, tmp_path):
    napari_emmil.predict(any_run, tiny.unseen, tmp_path)
    classes = any_run.model.classes
    rows = rows_of(tmp_path / "slides.csv")
    assert [row["slide"] for row in rows] == [path.name for path in tiny.unseen]
    for row in rows:
        assert sum(float(row[f"p_{name}"]) for name in classes) == pytest.approx(1)
        assert row["prediction"] == max(classes, key=lambda name, row=row: float(row[f"p_{name}"]))
    patches = rows_of(tmp_path / "patches" / f"{tiny.unseen[0].name}.csv")
    scores = [f"{kind}_{name}" for kind in ("p", "smoothed") for name in classes]
    assert list(patches[0]) == ["x", "y", "width", "height", *scores, "discriminative"]
    assert {(int(row["x"]) % 64, int(row["y"]) % 64, row["width"]) for row in patches} == {(0, 0, "64")}


def test_a_run_predicts_elsewhere_without_its_slides_or_encoder(tiny, any_run, tmp_path, monkeypatch):
    expected = napari_emmil.analyse(any_run, tiny.unseen[0]).answer
    moved = shutil.copytree(any_run.folder, tmp_path / "moved")
    monkeypatch.setenv("EMMIL_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("napari_emmil.features.encoders._loaded", {})
    hidden = [(path, path.rename(tmp_path / path.name)) for path in (tiny.slides, tiny.encoder)]
    try:
        assert napari_emmil.analyse(napari_emmil.Run(moved), tiny.unseen[0]).answer == expected
    finally:
        for path, away in hidden:
            away.rename(path)


def test_terms_and_locations_sum_to_the_log_odds(tiny, tmp_path):
    every = ["histogram", "tails", "pooled", "attention"]
    result = napari_emmil.analyse(tiny.train(tmp_path / "run", evidence=every, **PRETRAINED), tiny.unseen[0])
    terms = np.sum(result.answer.terms, axis=0)
    np.testing.assert_allclose(softmax(terms + result.answer.intercept), result.answer.probabilities)
    np.testing.assert_allclose(result.influence.sum(axis=0), terms, atol=1e-4)


def test_a_training_slide_gets_its_out_of_fold_answer_and_says_so(tiny, any_run):
    roles = set()
    for slide in any_run.training.slides[:6]:
        answer = napari_emmil.analyse(any_run, tiny.slides / slide.name).answer
        roles.add((answer.role, answer.out_of_fold))
        if answer.out_of_fold:
            np.testing.assert_allclose(answer.probabilities, slide.probabilities, atol=1e-3)
    paper = any_run.model.settings.preset == "paper"
    assert roles == ({("trained on", False), ("held out", True)} if paper else {("trained on", True)})
    assert napari_emmil.analyse(any_run, tiny.unseen[0]).answer.role == "new"


def test_another_stain_is_unfamiliar_and_keeps_its_prediction(tiny, pretrained_run, tmp_path):
    pixels = pixels_of(tiny.unseen[1]).copy()
    pixels[:, 448:] = 255 * (pixels[:, 448:, 1:2] / 255) ** np.array([0.6, 1.2, 1.8])  # a brown chromogen
    result = napari_emmil.analyse(pretrained_run, write_slide(tmp_path / "brown.tiff", pixels, 1.0))
    assert result.answer.unfamiliar
    assert result.answer.prediction in pretrained_run.model.classes
    restained = result.cells[:, 1] >= 7
    assert (result.novelty[restained] > 1).mean() > 0.9 > 0.3 > (result.novelty[~restained] > 1).mean()
    assert not napari_emmil.analyse(pretrained_run, tiny.unseen[1]).answer.unfamiliar


def test_the_heatmap_fills_in_to_the_final_one_in_any_order(any_run, tmp_path, fresh_folders, monkeypatch):
    monkeypatch.setattr("napari_emmil.features.from_pixels.stream_count", lambda _: 2)
    slide, events = draw_demo_slide(tmp_path / "a.tiff", side=16), []
    watched = napari_emmil.analyse(
        any_run, slide, report=events.append, focus=lambda: Box(700, 500, 200, 200)
    )
    (found,) = (event for event in events if isinstance(event, TissueFound))
    scored = [event for event in events if isinstance(event, CellsScored)]
    for number, event in enumerate(scored):
        near = 0.02 if number < 2 else 1e-4  # a glimpse is another batch, which bfloat16 may round otherwise
        np.testing.assert_allclose(event.probabilities, watched.probabilities[event.indices], atol=near)
    times_shown = np.bincount(np.concatenate([event.indices for event in scored]), minlength=len(found.cells))
    assert set(times_shown) == {1, 2}
    assert (times_shown[np.concatenate([event.indices for event in scored[:2]])] == 2).all()
    Cache().clear()
    unwatched = napari_emmil.analyse(any_run, slide)
    np.testing.assert_array_equal(unwatched.by_scale, watched.by_scale)
    assert unwatched.answer == watched.answer


def test_stop_is_heard_before_a_slow_block_is_done(pretrained_run, tiny, fresh_folders, monkeypatch):
    asked, counts = threading.Event(), []

    def slow_screen(*arguments):
        asked.wait(30)
        return screen_patches(*arguments)

    def report(event):
        if isinstance(event, Progress) and event.stage == READING_PATCHES:
            counts.append(event.done)
            asked.set()
            raise StoppedError("Stopped.")

    monkeypatch.setattr("napari_emmil.features.from_pixels.screen_patches", slow_screen)
    with pytest.raises(StoppedError):
        napari_emmil.analyse(pretrained_run, tiny.unseen[0], report=report)
    assert counts == [0]


def test_a_watcher_first_gets_a_corner_of_the_block_on_screen():
    grid, cells = Grid(80, 80, 10, 10, Spacing(1, 1)), np.argwhere(np.ones((80, 80)))
    blocks, focus = split_blocks(cells), lambda: Box(730, 730, 20, 20)
    first, _ = glimpses(grid, cells, blocks, focus, 2)
    assert cells[first].tolist() == [[72, 72], [72, 73], [73, 72], [73, 73]]
    assert not list(glimpses(grid, cells, blocks, unfocused, 2))
    assert not list(glimpses(grid, cells, blocks[:3], focus, 2))


def test_blocks_come_on_screen_first_then_spread_and_follow_the_view():
    grid, cells = Grid(80, 80, 10, 10, Spacing(1, 1)), np.argwhere(np.ones((80, 80)))
    blocks, view = split_blocks(cells), [Box(730, 730, 20, 20)]
    order = block_order(grid, cells, blocks, lambda: view[0])
    seen = [next(order) for _ in range(17)]
    places = np.array([cells[blocks[number][0]] // 4 for number in seen])
    assert places[0].tolist() == [18, 18]
    assert len(np.unique(places[1:] // 10, axis=0)) == 4
    view[0] = Box(10, 770, 20, 20)
    seen.append(next(order))
    assert (cells[blocks[seen[-1]][0]] // 4).tolist() == [19, 0]
    assert sorted([*seen, *order]) == list(range(400))


@pytest.mark.parametrize("mpp", [0.5, 0.5054, (0.5, 0.8)])
def test_the_same_tissue_at_another_scale_gets_nearly_the_same_answer(tiny, pretrained_run, tmp_path, mpp):
    tissue = Image.fromarray(pixels_of(tiny.unseen[0])).resize((8 * 896, 8 * 640), Image.BICUBIC)

    def scanned(mpp):
        """Each pixel of a scanner averages the tissue under it."""
        step = 8 * np.broadcast_to(mpp, 2)
        size = np.floor(tissue.size / step).astype(int)
        pixels = np.asarray(tissue.resize(tuple(size), Image.BOX, (0, 0, *(size * step))))
        return napari_emmil.analyse(pretrained_run, write_slide(tmp_path / "scan.tiff", pixels, mpp, (1, 4)))

    result, expected = scanned(mpp), scanned(1.0)
    assert len(set(map(tuple, result.cells)) ^ set(map(tuple, expected.cells))) <= 2
    np.testing.assert_allclose(result.answer.probabilities, expected.answer.probabilities, atol=0.06)


def test_a_missing_scale_is_asked_for_and_then_remembered(tiny, pretrained_run, tmp_path, fresh_folders):
    slide = write_slide(tmp_path / "bare.tiff", pixels_of(tiny.unseen[1]), None)
    (refused,) = napari_emmil.predict(pretrained_run, slide, tmp_path / "out")
    assert refused.failed
    assert "--slide-mpp" in refused.row["note"]
    given, own = napari_emmil.predict(
        pretrained_run, [slide, tiny.unseen[1]], tmp_path / "out", slide_mpp=0.98
    )
    assert (given.summary.grid.spacing.x, own.summary.grid.spacing.x) == (0.98, 1.0)
    Cache().clear()
    moved = slide.rename(tmp_path / "renamed.tiff")
    assert napari_emmil.predict(pretrained_run, moved, tmp_path / "out")[0].summary == given.summary
    assert napari_emmil.info(moved)["mpp"] == 0.98


def test_a_batch_goes_on_past_slides_that_have_no_answer(tiny, pretrained_run, tmp_path):
    pixels, folder = pixels_of(tiny.unseen[1]), tmp_path / "in"
    write_slide(folder / "blank.tiff", np.full((512, 512, 3), 244, np.uint8), 1.0)
    write_slide(folder / "coarse.tiff", pixels, 4.0)
    spoil_tile(write_slide(folder / "gap.tiff", pixels, 1.0, tile=64), 5 * 14 + 7)
    holes = write_slide(folder / "holes.tiff", pixels, 1.0, tile=64)
    for tile in range(4 * 14, 7 * 14):
        spoil_tile(holes, tile)
    (folder / "junk.svs").write_bytes(b"no slide")
    answers = napari_emmil.predict(pretrained_run, [folder, folder / "absent.svs"], tmp_path / "out")
    failed = {answer.slide for answer in answers if answer.failed}
    assert failed == {"coarse.tiff", "holes.tiff", "junk.svs", "absent.svs"}
    rows = {row["slide"]: row for row in rows_of(tmp_path / "out" / "slides.csv")}
    assert [name for name, row in rows.items() if row["prediction"]] == ["gap.tiff"]
    for name, words in [
        ("blank", "blank"),
        ("coarse", "4 µm/px"),
        ("gap", "1 of the"),
        ("holes", "cannot be read"),
    ]:
        assert words in rows[f"{name}.tiff"]["note"]
    assert not any(str(tmp_path) in row["note"] for row in rows.values())
    assert napari_emmil.analyse(pretrained_run, folder / "gap.tiff").quality[5, 7] == Quality.UNREADABLE


def test_like_names_never_share_a_result_and_nothing_is_written_beside_slides(tiny, pretrained_run, tmp_path):
    names = ["a/é 1.b.TIFF", "b/é 1.b.TIFF", "b/é 1.b.tif"]
    for name, source in zip(names, tiny.unseen, strict=True):
        (tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source, tmp_path / "in" / name)
    before = contents(tmp_path / "in")
    answers = napari_emmil.predict(pretrained_run, tmp_path / "in", tmp_path / "out")
    assert {answer.slide for answer in answers} == {*names[:2], "é 1.b.tif"}
    assert len(set(contents(tmp_path / "out" / "patches").values())) == 3
    assert contents(tmp_path / "in") == before


def test_a_file_replaced_under_its_name_gets_no_stale_result(tiny, pretrained_run, tmp_path):
    slide, out = tmp_path / "a.tiff", tmp_path / "out"
    for source, label in zip(tiny.unseen[1:], ["round-cell", "spindle-cell"], strict=True):
        shutil.copy(source, slide)
        assert napari_emmil.predict(pretrained_run, slide, out)[0].row["prediction"] == label
    slide.write_bytes(b"broken")
    assert napari_emmil.predict(pretrained_run, slide, out)[0].failed
    assert not (out / "patches" / "a.tiff.csv").exists()


def test_a_stopped_batch_resumes_without_reading_finished_slides(
    tiny, pretrained_run, tmp_path, fresh_folders
):
    def stop(event):
        if isinstance(event, Progress) and event.stage == "Predicting" and event.done > 2:
            raise StoppedError

    with pytest.raises(StoppedError):
        napari_emmil.predict(pretrained_run, tiny.unseen, tmp_path / "broken", report=stop)
    assert [bool(kept_path(pretrained_run, slide)) for slide in tiny.unseen] == [True, True, False]
    events = []
    napari_emmil.predict(pretrained_run, tiny.unseen, tmp_path / "broken", report=events.append)
    assert min(e.done for e in events if isinstance(e, Progress) and e.done % 1) > 2
    Cache().clear()
    napari_emmil.predict(pretrained_run, tiny.unseen, tmp_path / "unbroken")
    assert contents(tmp_path / "broken") == contents(tmp_path / "unbroken")


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: data[:-9],
        lambda data: data[:-3000] + bytes(2000) + data[-1000:],
        lambda data: data.replace(b'cell_width\\":6', b'cell_width\\":7'),
    ],
)
def test_a_damaged_cache_is_computed_again(tiny, pretrained_run, fresh_folders, damage):
    expected = napari_emmil.analyse(pretrained_run, tiny.unseen[0])
    sound = contents(Cache().folder)
    for path in Cache().folder.glob("by-slide/*/*"):
        path.write_bytes(damage(path.read_bytes()))
    assert contents(Cache().folder) != sound
    assert napari_emmil.analyse(pretrained_run, tiny.unseen[0]).summary == expected.summary
    assert contents(Cache().folder) == sound


def test_an_output_that_cannot_be_replaced_gets_a_message(tiny, pretrained_run, tmp_path):
    (tmp_path / "slides.csv").mkdir()
    with pytest.raises(EmmilError, match=r"Cannot write .*slides\.csv.*Excel"):
        napari_emmil.predict(pretrained_run, tiny.unseen[0], tmp_path)


def test_cases_pool_their_slides_or_follow_the_most_suspicious(tiny, pretrained_run, tmp_path):
    table = tmp_path / "patients.csv"
    table.write_text(
        "slide,patient\nsynthetic-round-cell,007\nsynthetic-spindle-cell,007\nsynthetic-mixed,8\n"
    )
    answers = napari_emmil.predict(pretrained_run, tiny.unseen, tmp_path / "out", table=table)
    cases = {row["patient"]: row for row in rows_of(tmp_path / "out" / "cases.csv")}
    own = [each.summary for each in answers[1:]]
    logs = np.average(
        [np.log(each.answer.probabilities) for each in own], 0, [each.locations for each in own]
    )
    pooled = [float(cases["007"][f"p_{name}"]) for name in pretrained_run.model.classes]
    assert pooled == pytest.approx(np.exp(logs) / np.exp(logs).sum())
    assert cases["007"]["disagree"] == "true"
    assert (cases["8"]["slides"], cases["8"]["disagree"]) == ("1", "false")

    _, normal, lesion = (answer.summary for answer in answers)
    model = pretrained_run.model.model_copy(update={"background": "round-cell"})
    case = model.target.case([normal] * 4 + [lesion])
    assert case == replace(case, prediction="spindle-cell", deciding=4, disagree=True)


def test_covariates_come_from_a_table_and_may_be_missing(tiny, tmp_path):
    header, *rows = tiny.labels.read_text().splitlines()
    ages = {"mixed": 30, "round-cell": 50, "spindle-cell": 70}
    lines = [f"{row},{ages[row.split(',')[2]] + i if i else ''},{'FM'[i % 2]}" for i, row in enumerate(rows)]
    (tmp_path / "labels.csv").write_text("\n".join([f"{header},age,sex", *lines]))
    run = tiny.train(tmp_path / "run", tmp_path / "labels.csv", covariates=["age", "sex"], **PRETRAINED)
    assert [each.name for each in run.model.features if each.block == "covariates"] == [
        "age",
        "sex = F",
        "sex = M",
    ]
    with pytest.raises(EmmilError, match=r"age, sex\. Give them with --table"):
        napari_emmil.predict(run, tiny.unseen[0], tmp_path / "out")
    rows = {}
    for age in ("20", "90", ""):
        (tmp_path / "new.csv").write_text(f"slide,Age,sex\n{tiny.unseen[0].name},{age},f\n")
        rows[age] = napari_emmil.predict(run, tiny.unseen[0], tmp_path / "out", table=tmp_path / "new.csv")[
            0
        ].row
    assert rows["20"]["p_spindle-cell"] < rows[""]["p_spindle-cell"] < rows["90"]["p_spindle-cell"]
    assert (rows["20"]["note"], rows[""]["note"][:22]) == ("", "No known value for age")
