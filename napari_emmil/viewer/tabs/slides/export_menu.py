"""What leaves the Slides tab: a spreadsheet, a batch of reports, and the readers' agreement."""

from functools import partial
from pathlib import Path
from typing import Any

from qtpy.QtCore import Qt
from qtpy.QtWidgets import QDialog, QVBoxLayout, QWidget

from napari_emmil.errors import EmmilError
from napari_emmil.review.agreement import Agreement
from napari_emmil.text import counted
from napari_emmil.viewer.session.jobs import Job
from napari_emmil.viewer.session.worklist.items import Item
from napari_emmil.viewer.session.worklist.record import ListRecord
from napari_emmil.viewer.tabs.base import Tab
from napari_emmil.viewer.widgets.controls import fill_table, label, table
from napari_emmil.viewer.widgets.dialogs import pick_folder, pick_target
from napari_emmil.viewer.widgets.exporting import Exporter

SPREADSHEET, REPORTS, AGREEMENT = (
    "Spreadsheet of all slides",
    "Reports on all slides",
    "Agreement of blinded readers",
)
_KAPPA = (
    "Cohen's κ is 1 for full agreement and 0 for chance. It needs two diagnoses among the slides, and its "
    "interval is from resampling patients. Only a first verdict counts, given blinded, on a slide whose "
    "answer and label that window had not shown. The program cannot know what a reader saw on another day."
)
_NO_READERS = "No listed slide has a blinded verdict. Tick “Blinded reading” in the Review tab first."


class ListExport(Exporter):
    def __init__(self, tab: Tab) -> None:
        super().__init__(tab.session, "Export the list", "Save a spreadsheet or reports, or compare readers.")
        self.offer(SPREADSHEET, "Each slide's label, answer and verdicts, as CSV.", self._ask_file)
        self.offer(
            REPORTS, "A page for each slide. Those without an answer are analysed first.", self._ask_folder
        )
        self.offer(AGREEMENT, "With the label, the model and each other (κ).", self._compare)
        tab.watch(self.show_pseudonyms, "pseudonyms")
        tab.watch(lambda: self.choices[REPORTS].setEnabled(bool(tab.session.run)), "run")
        tab.watch(self.outcome.hide, "study")

    def _record(self) -> ListRecord:
        return ListRecord.of(self._session, self._session.worklist.catalogue)

    def _ask_file(self) -> None:
        name = str(self.folder / "answers.csv")
        pick_target(self, self._session, SPREADSHEET, name, "Spreadsheet", self._write_spreadsheet)

    def _write_spreadsheet(self, path: Path) -> None:
        self.begin(path.name)
        self._session.jobs.in_thread(
            partial(self._record().write_spreadsheet, path),
            lambda _: self.finish(path.parent, f"Saved {path.name}"),
            self.fail,
        )

    def _ask_folder(self) -> None:
        pick_folder(self, "Where shall the folder of reports go?", self._write_reports)

    def _write_reports(self, parent: Path) -> None:
        """As `emmil predict --export html` does, into a folder for this model and key alone."""
        session, record = self._session, self._record()
        if (run := session.run) is None:
            return
        out = parent / "-".join(filter(None, ("reports", run.model.id[:8], record.pseudonyms.check)))
        options: dict[str, Any] = {"study": session.study, "device": session.device, "export": ("html",)}
        options["pseudonym_key"] = record.pseudonyms.key or None
        if session.setup.labels and not session.study.folder:
            options |= {
                "table": session.setup.labels,
                **session.setup.table.model_dump(exclude_defaults=True),
            }

        def start(items: list[Item]) -> None:
            if paths := [item.path for item in items if not item.hidden]:
                done = partial(finish, len(items) - len(paths))
                session.jobs.submit(
                    Job(
                        "Writing reports", "napari_emmil:predict", (run, paths, out), options, done, self.fail
                    )
                )
            else:
                self.fail(EmmilError("Blinded: a slide's report waits for your verdict in the Review tab."))

        def finish(hidden: int, predictions: list[Any]) -> None:
            written = sum(bool(each.summary) for each in predictions)
            parts = [f"Saved {counted(written, 'report')} in {out.name}/html."]
            if failed := len(predictions) - written:
                parts.append(f"No answer for {counted(failed, 'slide')}: see slides.csv.")
            if hidden:
                parts.append(f"Left out until your verdict: {counted(hidden, 'slide')}.")
            self.finish(out, " ".join(parts))

        self.begin(out.name)
        session.jobs.in_thread(record.items, start, self.fail)

    def _compare(self) -> None:
        self._session.jobs.in_thread(
            self._record().agreements, lambda found: AgreementDialog(self, found).show()
        )


class AgreementDialog(QDialog):
    def __init__(self, parent: QWidget, found: list[Agreement]) -> None:
        super().__init__(parent)
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        self.setWindowTitle(AGREEMENT)
        self.setMinimumWidth(640)
        self.table = table("", ["Reader", "Compared with", "The same", "κ (95% interval)"], narrow=[3])
        layout = QVBoxLayout(self)
        layout.addWidget(self.table)
        layout.addWidget(label(_KAPPA if found else _NO_READERS))
        fill_table(self.table, list(map(_cells, found)))


def _cells(pair: Agreement) -> tuple[str, ...]:
    kappa = "{:.2f} ({:.2f} to {:.2f})".format(*pair.kappa).replace("-", "−") if pair.kappa else "not yet"
    return pair.reader, pair.other, f"{pair.same:,} of {pair.slides:,}", kappa
