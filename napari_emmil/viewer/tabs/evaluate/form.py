"""What to evaluate, and how. The table, the slides and the settings are those of the Train tab."""

from collections.abc import Sequence
from typing import Any

from qtpy.QtCore import Qt
from qtpy.QtWidgets import QCheckBox, QListWidget, QListWidgetItem, QSpinBox

from napari_emmil.settings import EvaluateOptions
from napari_emmil.viewer.widgets.controls import Form, combo, fill, tooltip
from napari_emmil.viewer.widgets.forms import Choice, choice_of

_KINDS = ("Cross-validation", "The loaded model, as it is")
_SHOWN_CLASSES = 4


class EvaluateForm(Form):
    def __init__(self) -> None:
        self.kind = combo(
            "Cross-validation trains a model for each fold, and tests it on the patients left out. "
            "The loaded model can instead be tested on a table of new patients; nothing is then trained.",
            lambda _: self._offer(),
            _KINDS,
        )
        self.fold_column = combo(
            "Deal the patients into folds at random, or by a column, as to leave one site out.",
            lambda _: self._offer(),
        )
        self.folds = QSpinBox()
        self.folds.setMinimum(2)
        self.folds.setValue(EvaluateOptions().folds)
        self.folds.setToolTip(tooltip("Each class needs at least this many patients."))
        self.by = combo(
            "Also give the figures for each value of a column, such as the scanner.", lambda _: None
        )
        self.sites = combo(
            "Evaluate a second time with whole hospitals held out, to see what to expect at a new one.",
            lambda _: None,
        )
        self.sensitivity = QSpinBox()
        self.sensitivity.setRange(50, 99)
        self.sensitivity.setSuffix("%")
        self.sensitivity.setValue(round(100 * EvaluateOptions().sensitivity))
        self.sensitivity.setToolTip(
            tooltip("The aim of each class's operating point, set on training patients.")
        )
        self.merged = QListWidget()
        self.merged.setToolTip(
            tooltip("Tick two or more classes to score them as one too. Training is unchanged.")
        )
        self.merged.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.compare = QCheckBox("Compare with other methods (slower)")
        self.compare.setToolTip(
            tooltip("The paper's Table 3, attention MIL and other baselines, on the same folds.")
        )
        captions = (
            "Test",
            "Folds from",
            "Number of folds",
            "Figures by",
            "Hold out sites",
            "Sensitivity",
            "Score as one",
            "",
        )
        self.fields: dict[str, Choice] = {
            "kind": self.kind,
            "fold column": self.fold_column,
            "folds": self.folds,
            "by": self.by,
            "sites": self.sites,
            "sensitivity": self.sensitivity,
            "merged": self.merged,
            "compare": self.compare,
        }
        super().__init__(zip(captions, self.fields.values(), strict=True))
        self._classes: Sequence[str] = ()
        self.offer_choices((), ())

    @property
    def frozen(self) -> bool:
        """Whether the loaded model is tested."""
        return bool(self.kind.currentIndex())

    def offer_choices(self, columns: Sequence[str], classes: Sequence[str]) -> None:
        """What is chosen stays, if it is still on offer. A number or a risk has no `classes`."""
        for box, first in ((self.fold_column, "random patients"), (self.by, "none"), (self.sites, "no")):
            items = [first, *columns]
            fill(box, items, items.index(box.currentText()) if box.currentText() in items else 0)
        if classes != self._classes:
            self._classes = classes
            self.merged.blockSignals(True)
            self.merged.clear()
            for name in classes:
                QListWidgetItem(name, self.merged).setCheckState(Qt.CheckState.Unchecked)
            self.merged.blockSignals(False)
            self.merged.setFixedHeight(min(len(classes), _SHOWN_CLASSES) * self.merged.sizeHintForRow(0) + 8)
        self._offer()

    def options(self) -> dict[str, Any]:
        """Keywords for `evaluate`."""
        options: dict[str, Any] = {"by": [self.by.currentText()] if self.by.currentIndex() else []}
        options["sensitivity"] = self.sensitivity.value() / 100
        ticked = choice_of(self.merged)
        if len(ticked) > 1:
            options["score_as"] = {" or ".join(ticked): ticked}
        if self.frozen:
            return options
        options |= {"site_column": self.sites.currentText()} if self.sites.currentIndex() else {}
        options["compare"] = self.compare.isChecked() and bool(self._classes)
        if self.fold_column.currentIndex():
            return options | {"fold_column": self.fold_column.currentText()}
        return options | {"folds": self.folds.value()}

    def _offer(self) -> None:
        self.offer(self.fold_column, not self.frozen)
        self.offer(self.folds, not self.frozen and not self.fold_column.currentIndex())
        self.offer(self.sites, not self.frozen)
        self.offer(self.sensitivity, bool(self._classes))
        self.offer(self.merged, len(self._classes) > 2)
        self.compare.setVisible(bool(self._classes) and not self.frozen)
