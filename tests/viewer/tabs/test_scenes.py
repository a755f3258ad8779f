import tifffile

from tests.viewer.gui import click, require_gui, wait_for_result, wait_until, words

require_gui()

from tests.slide_files import write_scenes
from tests.viewer.reviewing import open_review


def test_a_scene_is_shown_named_left_out_and_counted_again(panel, trained, tmp_path):
    path = write_scenes(
        tmp_path / "two.tif", tifffile.imread(trained.unseen[0]), tifffile.imread(trained.seen)
    )
    tab, session = open_review(panel, trained.run, path), panel.session
    locations, second = session.result.summary.locations, session.slide.reader.scene_boxes[1]
    tab.scenes.chosen.setCurrentIndex(1)
    seen = panel.canvas.visible_box()
    assert abs(seen.x + seen.width / 2 - second.x - second.width / 2) < 5

    click(tab.scenes.switch)
    wait_until(lambda: session.result and session.result.summary.locations < locations)
    assert (session.result.grid.centres_from_cells(session.result.cells)[:, 0] < second.x - 500).all()
    wait_until(lambda: tab.scenes.chosen.currentText() == "Scene 2 of 2, left out")
    assert "Scene 1 of 2 decides the answer. Scene 2 was left out." in words(panel.show_tab("Prediction"))

    panel.show_tab("Review")
    click(tab.scenes.switch)
    wait_until(lambda: session.result and session.result.summary.locations == locations)
    session.open_slide(trained.unseen[0])
    wait_for_result(session)
    assert not tab.scenes.isVisible()
