"""The manual in a window of its own, from the files that came with the program."""

import re
from functools import partial
from pathlib import Path

from qtpy.QtCore import Qt, QUrl
from qtpy.QtGui import QDesktopServices, QImage, QTextDocument
from qtpy.QtWidgets import QDialog, QTextBrowser, QVBoxLayout, QWidget

from napari_emmil.viewer.session.jobs import Jobs
from napari_emmil.viewer.session.latest import Latest
from napari_emmil.viewer.widgets.controls import combo, fill

_PACKAGE = Path(__file__).parents[2]
FOLDER = _PACKAGE / "docs" if (_PACKAGE / "docs").is_dir() else _PACKAGE.parent / "docs"
"""A wheel has it inside the package, and a checkout beside it."""
WALKTHROUGH = "walkthrough.md"
_PICTURE_WIDTH = 860
Page = tuple[dict[str, str], str, dict[str, QImage]]
"""All titles by file name, this page's text, and its pictures."""


class Manual(QDialog):
    def __init__(self, parent: QWidget, jobs: Jobs) -> None:
        super().__init__(parent)
        self.setWindowTitle("Help")
        self._parent = parent
        self._loading = Latest(jobs)
        self._names: list[str] = []
        self.pages = combo("The manual's pages.", lambda index: self.turn_to(self._names[index]))
        self.text = QTextBrowser()
        self.text.setStyleSheet("QTextBrowser { background: white; color: black; padding: 10px; }")
        self.text.setOpenLinks(False)
        self.text.anchorClicked.connect(self._follow)
        layout = QVBoxLayout(self)
        layout.addWidget(self.pages)
        layout.addWidget(self.text)

    def turn_to(self, name: str) -> None:
        self._loading.ask(partial(_read, name), partial(self._show, name))
        if not self.isVisible():
            self.resize(_PICTURE_WIDTH + 80, self._parent.height() - 80)
        self.show()
        self.raise_()

    def _show(self, name: str, page: Page) -> None:
        titles, text, pictures = page
        self._names = list(titles)
        fill(self.pages, list(titles.values()), self._names.index(name))
        document = QTextDocument(self.text)
        document.setDefaultFont(self.text.font())
        document.setMarkdown(text)
        for link, picture in pictures.items():
            document.addResource(int(QTextDocument.ResourceType.ImageResource), QUrl(link), picture)
        self.text.setDocument(document)

    def _follow(self, link: QUrl) -> None:
        if not link.isRelative():
            QDesktopServices.openUrl(link)
        elif link.path() in self._names:
            self.turn_to(link.path())


def _read(name: str) -> Page:
    pages = {path.name: path.read_text("utf-8") for path in sorted(FOLDER.glob("*.md"))}
    titles = {each: pages[each].partition("\n")[0].lstrip("# ") for each in (WALKTHROUGH, *pages)}
    pictures = {link: QImage(str(FOLDER / link)) for link in re.findall(r"!\[.*?\]\((.*?)\)", pages[name])}
    for link, picture in pictures.items():
        if picture.width() > _PICTURE_WIDTH:
            pictures[link] = picture.scaledToWidth(_PICTURE_WIDTH, Qt.TransformationMode.SmoothTransformation)
    return titles, pages[name], pictures
