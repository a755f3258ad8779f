"""The two things about the classes that only a pathologist can say. The study keeps the answers."""

from collections.abc import Callable, Sequence

from qtpy.QtWidgets import QComboBox

from napari_emmil.settings import Settings
from napari_emmil.viewer.widgets.controls import Section, combo, fill, label

_UNSAID = "auto"


class ClassQuestions(Section):
    def __init__(self, on_change: Callable[[], object]) -> None:
        self._on_change = on_change
        self._classes: Sequence[str] = ()
        self._answers = {"background_class": _UNSAID, "case_rule": _UNSAID}
        self._offered: dict[str, list[str]] = {}
        self.background = combo(
            "Such as normal or benign: its slides hold none of the others' tissue, and one focus makes "
            "a slide positive. Say no for subtypes, grades and markers such as ER.",
            lambda index: self._answer("background_class", index),
        )
        self.case_rule = combo(
            "Yes for a metastasis or a cancer in one core. No where every slide shows the same tumour.",
            lambda index: self._answer("case_rule", index),
        )
        super().__init__(
            "About your classes",
            "Asked once. The study keeps your answers.",
            label("Does one class mean “nothing there”?"),
            self.background,
            label("Does one positive slide make the patient positive?"),
            self.case_rule,
            opened=True,
        )
        self.offer(())

    @property
    def answers(self) -> dict[str, str]:
        """As fields of `Settings`."""
        return dict(self._answers)

    def show_answers(self, settings: Settings) -> None:
        self._answers = {name: getattr(settings, name) for name in self._answers}
        self.header.setChecked(set(self._answers.values()) == {_UNSAID})
        self._fill()

    def offer(self, classes: Sequence[str]) -> None:
        self._classes = classes
        self.setVisible(bool(classes) or set(self._answers.values()) != {_UNSAID})
        self._fill()

    def _answer(self, name: str, index: int) -> None:
        self._answers[name] = self._offered[name][index]
        self._fill()
        self._on_change()

    def _fill(self) -> None:
        background = self._answers["background_class"]
        backgrounds = {_UNSAID: "Not sure: let the data decide", "none": "No: each class is a finding"}
        backgrounds |= {name: f"Yes: “{name}”" for name in self._classes}
        self._fill_box(self.background, "background_class", backgrounds)
        named = background not in (_UNSAID, "none")
        rules = {
            _UNSAID: f"Yes: any slide that is not “{background}”"
            if named
            else "Not sure: flag slides that disagree",
            "average": "No: weigh all the patient's slides together",
        }
        rules |= {
            f"any:{name}": f"Yes: any slide of “{name}”" for name in self._classes if name != background
        }
        self._fill_box(self.case_rule, "case_rule", rules)

    def _fill_box(self, box: QComboBox, name: str, texts: dict[str, str]) -> None:
        """The answer stays on offer, so that a slip in the spreadsheet does not erase it."""
        answer = self._answers[name]
        texts.setdefault(answer, answer)
        self._offered[name] = list(texts)
        fill(box, list(texts.values()), self._offered[name].index(answer))
