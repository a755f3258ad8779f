"""What only `emmil view` has: the start page, its menus and Help, and columns on a wide screen."""

import re

from tests.viewer.gui import click, require_gui, settle, wait_for_result, wait_until, words
from tests.viewer.made_up import make_up

require_gui()

from qtpy.QtCore import QUrl
from qtpy.QtWidgets import QTabBar

from napari_emmil.viewer.panel import TABS
from napari_emmil.viewer.start_page import StartPage
from napari_emmil.viewer.widgets.manual import FOLDER, Manual


def test_the_start_page_gives_way_to_a_slide_and_comes_back(panel, tmp_path):
    page = panel.window.findChild(StartPage)
    assert page.isVisible()
    assert not page.demo.isVisible()  # it would put its table in the open study
    assert panel.dialogs_at_start == []
    panel.session.open_slides([make_up(tmp_path).slides / "s1.tif"])
    assert not page.isVisible()
    panel.session.close_slide()
    wait_until(page.isVisible, 30)
    assert "Click a slide" in words(page)


def test_the_menus_are_ours_and_none_is_empty(panel):
    menus = {each.text().lstrip("&"): each.menu() for each in panel.window.menuBar().actions()}
    assert list(menus) == ["File", "Study", "View", "Help"]
    assert all(any(entry.isEnabled() for entry in menu.actions()) for menu in menus.values())
    assert "Preferences…" in [entry.text() for entry in menus["File"].actions()]


def test_help_shows_the_manual_with_its_pictures_and_follows_its_links(panel):
    manual = panel.window.findChild(Manual)
    click(panel.window.findChild(StartPage).help)
    wait_until(lambda: "walk-through" in manual.text.toPlainText(), 30)
    pictures = re.findall(r'<img src="(.*?)"', manual.text.toHtml())
    assert pictures
    assert all(manual.text.document().resource(2, QUrl(each)).width() > 100 for each in pictures)
    assert manual.pages.count() == len(list(FOLDER.glob("*.md")))
    manual.text.anchorClicked.emit(QUrl("worklist.md#cases"))
    wait_until(lambda: manual.pages.currentText() == "The Slides tab", 30)
    manual.close()


def test_a_wide_window_shows_the_list_the_answer_and_the_gallery_together(panel, trained):
    def on_show():
        return [title for title in TABS if not panel.tab(title).visibleRegion().isEmpty()]

    panel.session.use_run(trained.run)
    panel.session.open_slides([trained.seen])
    wait_for_result(panel.session)
    panel.show_tab("Prediction")
    try:
        panel.window.resize(1900, 1000)
        wait_until(lambda: on_show() == ["Slides", "Prediction", "Review"], 30)
        assert panel.window.centralWidget().width() > 750
        assert [bar.count() for bar in panel.window.findChildren(QTabBar) if bar.isVisible()] == [4]
        for tab in map(panel.tab, on_show()):
            assert tab.scroller.widget().width() <= tab.scroller.viewport().width(), tab.title
        panel.session.error = "Said once."
        assert sum("Said once." in words(panel.tab(title)) for title in on_show()) == 1
        panel.show_tab("Train")
        for _ in range(2):
            panel.toolbar.toggle_layer_docks()
            settle()
            assert on_show() == ["Slides", "Prediction", "Train"]
    finally:
        panel.window.resize(1366, 768)
        wait_until(lambda: len(on_show()) == 1, 30)
    assert on_show() == ["Train"]
    assert panel.window.centralWidget().width() > 900
