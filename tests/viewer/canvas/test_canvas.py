"""What is drawn on the slide. The runs and results are made up, so that the right picture is known."""

import gc
import weakref
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import tifffile
from scipy.ndimage import binary_erosion

from napari_emmil.cohort.cohort import Cohort, Entry
from napari_emmil.errors import NoDiagnosisError
from napari_emmil.export.drawing.colours import TINTS, rgb
from napari_emmil.features.events import CellsScored, TissueFound
from napari_emmil.mil.thresholds import Selection
from napari_emmil.model.foci import measure_foci
from napari_emmil.model.record import Trial
from napari_emmil.model.result import write_result
from napari_emmil.prediction.kept_results import portable_result_path
from napari_emmil.slides.files import slide_id
from napari_emmil.slides.geometry import Box, Grid, Spacing
from napari_emmil.slides.tissue.quality import Quality
from napari_emmil.viewer.session import maps
from tests.export.planted import AWKWARD, CLASS_THRESHOLD, make_result, make_run, plant
from tests.slide_files import texture, write_slide
from tests.viewer.gui import click, press, require_gui, settle, wait_until, words
from tests.viewer.made_up import keep

require_gui()

from qtpy.QtCore import Qt
from qtpy.QtTest import QTest
from qtpy.QtWidgets import (
    QAbstractButton,
    QLabel,
    QTabBar,
    QWidget,
)

from napari_emmil.viewer.canvas.heatmap_layers import OUTLINE
from napari_emmil.viewer.panel import TABS
from napari_emmil.viewer.widgets.scale_dialog import ScaleDialog


@pytest.fixture
def submitted(panel, monkeypatch, fresh_folders):
    """The jobs that would have gone to a worker. The test answers in its place."""
    jobs = []
    monkeypatch.setattr(panel.session.jobs, "submit", lambda job, first=False: jobs.append(job))
    monkeypatch.setattr(panel.session.jobs, "warm_up", lambda *_: None)
    return jobs


def result_for(path, result, **answer):
    changed = {"slide_id": slide_id(path), "answer": result.answer.model_copy(update=answer)}
    return replace(result, summary=result.summary.model_copy(update=changed))


def show(panel, run, path, result, **answer):
    keep(result_for(path, result, **answer))
    panel.session.use_run(run)
    panel.session.open_slide(path)
    settle()


@pytest.fixture
def planted(panel, submitted, tmp_path):
    planted = plant(tmp_path)
    show(panel, planted.run, planted.path, planted.result)
    return planted


def picture(panel):
    settle()
    return panel.viewer.screenshot(canvas_only=True, flash=False)[..., :3].astype(int)


def extent(mask):
    rows, columns = np.nonzero(binary_erosion(mask, iterations=2))
    return np.array([rows.min(), rows.max(), columns.min(), columns.max()])


def canvas_point(panel, x, y):
    view, canvas = panel.canvas.visible_box(), panel.window._qt_viewer.canvas.native
    return canvas, ((x - view.x) / view.width * canvas.width(), (y - view.y) / view.height * canvas.height())


@pytest.mark.parametrize("room", [3, 14])
def test_the_heatmap_lies_on_a_lesion_in_the_far_corner(panel, submitted, tmp_path, room):
    width, height, mpp, blue = 3003, 2203, 0.2527, (20, 20, 200)
    run = make_run(tmp_path / "run")
    grid = Grid.covering(width, height, Spacing(mpp, mpp), run.model.geometry)
    lesion, cell = np.zeros(grid.shape, bool), 32 / mpp
    lesion[15:17, 21:23] = True
    pixels = np.full((height, width, 3), (235, 170, 205), np.uint8)
    pixels[round(15 * cell) : round(17 * cell), round(21 * cell) : round(23 * cell)] = blue
    path = write_slide(tmp_path / "corner.svs", pixels, mpp, (1, 4))  # 3003 / 750 is not 4
    quality = np.full(grid.shape, Quality.TISSUE, np.uint8)
    quality[13:15, 21:23] = Quality.GLASS
    tumour = lesion[quality == Quality.TISSUE].astype(float)
    show(panel, run, path, make_result(run.model, grid, quality, np.stack([1 - tumour, tumour], axis=1)))
    panel.canvas.fly_to(Box(21 * cell, 14 * cell, 2 * cell, 2 * cell), room)

    panel.session.opacity, panel.session.look = 1, maps.Look(fill="Always")
    heat = picture(panel)
    press(panel, "H")
    tissue = picture(panel)
    top = rgb(TINTS["Green"][1])
    drawn, real = (extent(abs(im - colour).max(axis=2) < 60) for im, colour in ((heat, top), (tissue, blue)))
    assert real[1] - real[0] > 30
    np.testing.assert_allclose(drawn, real, atol=2)
    over_glass = real[0] - 15, real[2] + 10
    np.testing.assert_array_equal(heat[over_glass], tissue[over_glass])


def test_the_tint_spares_what_must_be_judged(panel, planted):
    session, controls, grid = panel.session, panel.show_tab("Prediction").maps, planted.result.grid

    def tinted():
        """The cells whose middles differ from the bare tissue."""
        wait_until(lambda: not (panel.outlines.busy or panel.heatmap_layers.busy), 30)
        drawn, session.overlays = picture(panel), False
        bare, session.overlays = picture(panel), True
        view, cells = panel.canvas.visible_box(), planted.result.cells
        x, y = ((grid.centres_from_cells(cells) - view[:2]) / view[2:] * bare.shape[1::-1]).astype(int).T
        seen = (x >= 0) & (x < bare.shape[1]) & (y >= 0) & (y < bare.shape[0])
        return set(map(tuple, cells[seen][(drawn != bare).any(axis=2)[y[seen], x[seen]]].tolist()))

    def reaching(cutoff):
        return set(map(tuple, planted.result.cells[planted.result.probabilities[:, 1] >= cutoff].tolist()))

    assert tinted() == reaching(0.5)
    controls.cutoff.value = 6
    assert tinted() == reaching(0.06) > reaching(0.5)
    controls.cutoff.value, session.selected_cell = 50, (6, 9)
    wait_until(lambda: np.isnan(panel.viewer.layers[maps.RESEMBLANCE].data[6, 9]), 30)
    assert tinted() == reaching(0.5) - {(6, 9)}

    session.selected_cell = None
    panel.canvas.fly_to(Box(*grid.boxes_from_cells(np.array([[6, 9]]))[0]), 5)
    assert not tinted()
    assert "50% or more on the bright side" in panel.toolbar.legend.accessibleDescription()
    starts = panel.outlines.lines.layer.data[:, 0]
    lesion = np.argwhere(planted.lesion)
    np.testing.assert_allclose([starts.min(0), starts.max(0)], [lesion.min(0), lesion.max(0) + 1], atol=2)
    controls.fill.setCurrentText("Always")
    assert tinted() == reaching(0.5)
    controls.fill.setCurrentText("Never")
    panel.canvas.fly_to(Box(*grid.boxes_from_cells(np.array([[6, 9]]))[0]), 0.5)
    assert "Outlines hold 100% of the tissue in view" in panel.toolbar.legend.accessibleDescription()


def test_new_controls_leave_the_look_as_it_is(panel):
    panel.viewer.window.remove_dock_widget(panel.tab("Prediction"))
    panel.show_tab("Prediction")
    assert panel.session.look == maps.Look()


def test_every_map_is_a_layer_with_a_legend(panel, planted):
    seen = {}
    for _ in panel.heatmaps.maps:
        (visible,) = [layer.name for layer in panel.viewer.layers[1:] if layer.visible]
        assert panel.toolbar.legend.isVisible()
        assert np.isnan(panel.viewer.layers[visible].data[3, 4])  # glass
        seen[visible] = panel.toolbar.legend.accessibleDescription()
        press(panel, "M")
    assert seen[maps.PROBABILITY] == "Resembles slides labelled “tumour”"
    assert "normal, tumour" in seen[maps.LIKELIEST]
    assert f"Pen: {3 * 0.032**2:.3g} mm²" in seen[maps.QUALITY]
    assert {maps.SMOOTHED, maps.REGION, maps.NOVELTY} < set(seen)
    panel.viewer.layers[maps.LIKELIEST].visible = True  # napari's own eye
    assert [layer.name for layer in panel.viewer.layers[1:] if layer.visible] == [maps.LIKELIEST]


def test_sliders_redraw_the_region_as_a_direct_calculation_does(panel, planted, submitted):
    tab, result = panel.show_tab("Thresholds"), planted.result
    for p1, sigma in ((50, 0.0), (20, 1.5), (99, 0.0)):
        tab.sliders["p1"].value, tab.sliders["sigma"].value = p1, sigma + 0.05
        assert panel.session.selection == Selection(p1, 80, sigma)
        distances = np.square(result.cells[:, None] - result.cells[None])
        weights = np.exp(-distances.sum(axis=2) / (2 * sigma**2 + 1e-9)) * (distances.max(axis=2) <= 36)
        scores = weights @ result.probabilities[:, 1] / weights.sum(axis=1)
        of_slide = np.sort(scores)[int(np.ceil(p1 / 100 * len(scores))) - 1]
        kept = scores >= min(of_slide, CLASS_THRESHOLD)
        layer = panel.viewer.layers[maps.REGION]
        assert layer.visible
        np.testing.assert_array_equal(
            layer.data[*result.cells.T], np.where(kept, scores >= CLASS_THRESHOLD, np.nan)
        )
        assert f"{kept.mean():.0%} of the tissue is kept" in words(tab)
        assert f"The {'slide' if of_slide < CLASS_THRESHOLD else 'class'} threshold binds" in words(tab)
    assert not submitted
    press(panel, "3")  # moving a slider leaves the keys to the microscope
    assert panel.canvas.power == pytest.approx(5)
    click(tab.retrain)
    (job,) = submitted
    assert job.options == {"p1": 99, "p2": 80, "sigma": 0, "study": panel.session.study, "device": "auto"}
    job.on_error(NoDiagnosisError("no luck"))
    assert "no luck" in words(tab)
    assert tab.retrain.isEnabled()


def test_the_search_is_shown_but_not_as_accuracy(panel, submitted, tmp_path):
    run = make_run(tmp_path / "run")
    trials = [Trial(p1=p, p2=p, log_loss=loss, standard_error=0.01) for p, loss in ((30, 0.4), (80, 0.2))]
    run.model = run.model.model_copy(update={"search": tuple(trials)})
    panel.session.use_run(run)
    tab = panel.show_tab("Thresholds")
    tab.search.header.setChecked(True)
    assert [tab.trials.item(row, 3).text() for row in range(2)] == ["", "chosen"]
    assert "not the model's accuracy" in words(tab)
    settle()
    click(tab.trials.viewport(), (10, 8))
    assert panel.session.selection == Selection(30, 30, 0)


def test_the_map_fills_in_and_a_late_result_is_not_drawn_on_the_next_slide(panel, submitted, tmp_path):
    planted, session, tab = plant(tmp_path), panel.session, panel.show_tab("Prediction")
    result = planted.result
    session.use_run(planted.run)
    session.open_slide(planted.path)
    (job,) = submitted
    job.receive(TissueFound(result.grid, result.quality, result.cells))
    job.receive(CellsScored(np.arange(5), result.probabilities[:5]))
    job.receive(CellsScored(np.arange(2), np.array([[0.2, 0.8]] * 2)))
    layer = panel.viewer.layers[maps.RESEMBLANCE]
    wait_until(lambda: (layer.data > 0).sum() == 2, 30)
    assert (layer.data < 0).sum() == len(result.cells) - 5
    assert "Not analysed yet" in panel.toolbar.legend.accessibleDescription()
    assert not tab.answer.isVisible()

    session.open_slide(write_slide(tmp_path / "next.tif", texture(200, 200)))
    job.receive(CellsScored(np.arange(5), result.probabilities[:5]))
    job.on_done(result)
    settle()
    assert session.result is None
    assert [layer.name for layer in panel.viewer.layers if layer.visible] == ["next.tif"]
    submitted[1].on_error(NoDiagnosisError("next.tif is blank"))
    assert "next.tif is blank" in words(tab)
    assert tab.steps["analyse"].isVisible()


def test_doubts_are_spelled_out_and_blinding_hides_everything(panel, submitted, tmp_path):
    planted, tab = plant(tmp_path), panel.show_tab("Prediction")
    doubts = {"plausible": ("normal", "tumour"), "unfamiliar": True, "role": "held out"}
    show(panel, planted.run, planted.path, planted.result, **doubts)
    for phrase in (
        "tumour  90%",
        "Uncertain. The model cannot rule out any of: normal; tumour",
        "Unlike the training slides",
        "Held out",
        "pen",
    ):
        assert phrase in words(tab)
    click(tab.answer.unfamiliar.findChild(QAbstractButton))
    assert panel.viewer.layers[maps.NOVELTY].visible
    panel.viewer.cursor.position = tuple(
        panel.canvas.world_from_point(*planted.result.grid.centres_from_cells(np.array([[6, 9]]))[0])
    )
    assert panel.toolbar.under_cursor.text() == "tumour 90% · normal 10%"

    panel.session.blinded = True
    harmless = {planted.path.name, maps.QUALITY, OUTLINE}
    assert not any(np.isfinite(each.data).any() for each in panel.viewer.layers if each.name not in harmless)
    wait_until(lambda: {layer.name for layer in panel.viewer.layers} == harmless, 30)
    assert "%" not in words(tab) + words(panel.toolbar) + words(panel.tab("Thresholds"))


def test_foci_are_listed_and_a_click_goes_to_one(panel, submitted, tmp_path):
    planted, tab = plant(tmp_path), panel.show_tab("Prediction")
    result = planted.result
    lesion = result.probabilities[:, 1]
    numbers = np.where(lesion > 0.5, 0, -1)
    foci = measure_foci("tumour", result.grid, result.cells, numbers, 4.6 * np.ones(len(numbers)), lesion)
    result = replace(
        result, summary=result.summary.model_copy(update={"foci": tuple(foci)}), focus_numbers=numbers
    )
    show(panel, planted.run, planted.path, result)
    table = tab.foci.table
    assert [table.item(0, column).text() for column in range(4)] == ["A", "0.0072 mm²", "0.14 mm", "1 in 100"]
    middle = table.visualItemRect(table.item(0, 1)).center()
    click(table.viewport(), (middle.x(), middle.y()))
    assert tuple(panel.session.selected_cell) == (5, 9)
    panel.session.blinded = True
    assert not tab.foci.isVisible()


def test_objectives_minimap_and_a_click_on_a_patch(panel, planted):
    press(panel, "5")
    assert panel.toolbar.power.text().strip() == "20X"
    canvas, _ = canvas_point(panel, 0, 0)
    assert panel.canvas.visible_box().width * 0.43 == pytest.approx(0.5 * canvas.width(), abs=1)
    click(panel.toolbar.objectives[40])
    minimap = panel.toolbar.minimap
    wait_until(minimap.isVisible, 60)
    click(minimap, (minimap.width() * 0.8, minimap.height() * 0.7))
    assert panel.canvas.point_from_world(panel.canvas.camera.center) == pytest.approx((720, 350), abs=8)

    x, y = planted.result.grid.centres_from_cells(np.array([[6, 9]]))[0]
    click(*canvas_point(panel, x, y))
    assert panel.session.selected_cell == (6, 9)
    wait_until(lambda: OUTLINE in panel.viewer.layers and panel.viewer.layers[OUTLINE].visible, 30)
    outline = panel.viewer.layers[OUTLINE]
    white = np.argwhere(outline.data[..., 0] == 255)
    corners = [
        panel.canvas.point_from_world(outline.data_to_world(at)) for at in (white[0] + 0.5, white[-1] - 0.5)
    ]
    left, top, width, height = planted.result.grid.boxes_from_cells(np.array([[6, 9]]))[0]
    np.testing.assert_allclose(corners, [(left, top), (left + width, top + height)], atol=0.01)
    listed = panel.keys.show_list()
    assert "Hide or show all overlays" in words(listed)
    listed.close()


def test_a_slide_from_the_file_menu_asks_for_its_scale_and_remembers_it(panel, planted, submitted, tmp_path):
    path, tab = write_slide(tmp_path / "bare.svs", texture(300, 300), None), panel.show_tab("Prediction")
    panel.viewer.open(str(path), plugin=None)  # by the preferences, as the menu does
    settle()
    assert panel.session.slide.path == path
    assert [layer.name for layer in panel.viewer.layers] == ["bare.svs"]
    assert panel.toolbar.power.text().strip() == "No scale"
    assert not submitted
    click(tab.steps["scale"])
    dialog = tab.findChild(ScaleDialog)
    assert not dialog.ok.isEnabled()
    QTest.keyClicks(dialog.entry, "0,25\r")
    assert submitted[0].options["study"].typed[slide_id(path)].mpp == 0.25
    assert tuple(panel.canvas.layer.scale) == (0.25, 0.25)
    panel.viewer.layers.remove(panel.canvas.layer)
    assert panel.session.slide is None


def test_a_table_that_arrives_after_the_slide_brings_its_scale(panel, planted, submitted):
    entry = Entry(
        name="a",
        path=planted.path,
        slide_id=slide_id(planted.path),
        label="normal",
        patient="p",
        stated_mpp=0.25,
        mpp=0.25,
    )
    panel.session.cohort = Cohort((entry,), ("normal",))
    assert panel.session.result is None
    assert submitted[0].options["mpp"] == panel.canvas.layer.scale[0] == 0.25


def test_a_disputed_slide_opens_on_the_evidence_for_its_answer(panel, submitted, tmp_path):
    planted = plant(tmp_path, ("normal", "adenoma", "carcinoma"))
    entry = Entry(name="a", path=planted.path, slide_id=slide_id(planted.path), label="adenoma", patient="p")
    panel.session.cohort = Cohort((entry,), ("adenoma",))
    show(panel, planted.run, planted.path, planted.result)
    assert "“carcinoma”" in panel.toolbar.legend.accessibleDescription()
    show(panel, planted.run, planted.path, planted.result, prediction="normal", probabilities=(0.7, 0.1, 0.2))
    assert "“carcinoma”" in panel.toolbar.legend.accessibleDescription()


def test_a_reused_layer_shows_the_next_slide_as_a_new_layer_would(panel, tmp_path):
    large = write_slide(tmp_path / "large.tif", texture(2200, 2600), 0.25, (1, 4))
    small = write_slide(tmp_path / "small.tif", texture(300, 200, 1), 1.0)
    session, fresh = panel.session, {}
    for path in (large, small):
        session.close_slide()
        session.open_slide(path)
        settle()
        fresh[path] = panel.viewer.screenshot(flash=False)
    layer = panel.canvas.layer
    for path in (large, small, large):
        panel.canvas.set_power(160)
        panel.canvas.centre_on(0.9 * session.slide.reader.width, 0.9 * session.slide.reader.height)
        panel.viewer.screenshot(flash=False)
        session.open_slide(path)
        settle()
        assert panel.canvas.layer is layer
        assert layer.name == path.name
        np.testing.assert_array_equal(panel.viewer.screenshot(flash=False), fresh[path])


def test_slides_that_were_open_are_let_go(panel, planted):
    panel.session.selected_cell = (6, 9)
    held = [weakref.ref(each) for each in (panel.session.slide.reader, panel.session.result)]
    for _ in range(2):
        panel.session.open_slide(planted.path)
    wait_until(lambda: not any(ref() for ref in held), 20, step=lambda: (settle(), gc.collect()))


def test_the_plane_in_view_can_become_the_one_that_is_analysed(panel, submitted, tmp_path):
    planes, path = np.stack([texture(128, 128, seed) for seed in range(3)]), tmp_path / "z.ome.tif"
    metadata = {"axes": "ZYXS", "PhysicalSizeX": 0.5, "PhysicalSizeY": 0.5}
    tifffile.imwrite(path, planes, photometric="rgb", metadata=metadata)
    panel.session.open_slide(path)
    assert not panel.toolbar.use_plane.isVisible()
    panel.viewer.dims.set_point(0, 2)
    click(panel.toolbar.use_plane)
    assert (
        panel.session.study.typed[slide_id(path)].plane
        == panel.session.slide.plane
        == panel.canvas.plane
        == 2
    )


def test_results_made_elsewhere_open_without_an_analysis(panel, submitted, tmp_path):
    planted = plant(tmp_path)
    result = result_for(planted.path, planted.result)
    write_result(portable_result_path(tmp_path / "out" / "results", slide_id(planted.path)), result)
    panel.session.use_run(planted.run)
    panel.session.add_results(tmp_path / "out")
    panel.session.open_slide(planted.path)
    assert panel.session.result.summary == result.summary
    assert not submitted


def test_the_sample_shows_a_slide_at_once_and_trains_behind_it(panel, submitted, tmp_path):
    panel.viewer.open_sample("napari-emmil", "demo")
    settle()
    assert panel.session.slide.name.startswith("synthetic")
    (job,) = submitted
    assert job.function == "napari_emmil:demo"
    assert "A model is being trained" in words(panel.tab("Prediction"))
    assert panel.viewer.help == ""
    job.on_done(
        SimpleNamespace(run=make_run(tmp_path / "run").folder, labels=tmp_path / "t.csv", slides=tmp_path)
    )
    train = panel.tab("Train")
    assert train.labels.value == tmp_path / "t.csv"
    assert submitted[1].title.startswith("Analysing synthetic")


def test_a_tab_that_was_closed_comes_back_in_its_place(panel, planted):
    old = panel.tab("Thresholds")
    panel.viewer.window.remove_dock_widget(old)
    new = panel.show_tab("Thresholds")
    settle()
    assert new is not old
    assert new.parentWidget() in panel.window.tabifiedDockWidgets(panel.tab("Train").parentWidget())
    new.sliders["p1"].value = 10
    assert (panel.session.selection.p1, old.sliders["p1"].value) == (10, 80)


def test_text_stays_text_and_long_names_widen_nothing(panel, submitted, tmp_path):
    planted = plant(tmp_path, (*AWKWARD[1:], "a very long diagnosis " * 6, AWKWARD[0]))
    show(panel, planted.run, planted.path, planted.result)
    assert "<b>x</b>  90%" in words(panel.tab("Prediction"))
    tabs = [panel.tab(title) for title in ("Prediction", "Thresholds", "Train")]
    for tab in tabs:
        panel.show_tab(tab.title)
        settle()
        assert tab.scroller.widget().width() <= tab.scroller.viewport().width()
    for widget in (child for part in (*tabs, panel.toolbar) for child in part.findChildren(QWidget)):
        if isinstance(widget, QLabel) and "<b>" in widget.text():
            assert widget.textFormat() == Qt.TextFormat.PlainText
    (bar,) = [
        bar for bar in panel.window.findChildren(QTabBar) if bar.isVisible() and bar.tabText(0) == TABS[0]
    ]
    assert [bar.tabText(index) for index in range(bar.count())] == [
        title for title in TABS if title in panel.tabs
    ]
    assert bar.sizeHint().width() <= bar.width()
    assert (panel.window.width(), panel.window.height()) == (1366, 768)
    assert panel.window.centralWidget().width() > 0.65 * 1366
