"""The Prediction tab: the slide, the answer and the next step."""

from functools import partial
from pathlib import Path

import napari

from napari_emmil.export.areas import analysed_mm2, left_out_mm2
from napari_emmil.slides.tissue.quality import Quality
from napari_emmil.viewer.tabs.base import Tab
from napari_emmil.viewer.tabs.prediction.answer import AnswerView
from napari_emmil.viewer.tabs.prediction.explanation import WhyThisAnswer
from napari_emmil.viewer.tabs.prediction.export_menu import ExportButton
from napari_emmil.viewer.tabs.prediction.foci import FociList
from napari_emmil.viewer.tabs.prediction.map_controls import MapControls
from napari_emmil.viewer.tabs.prediction.other_targets import OtherTargets
from napari_emmil.viewer.widgets.controls import button, label, row, show_text
from napari_emmil.viewer.widgets.dialogs import RUN_TIP, SLIDE_TIP, pick_folder, pick_run, pick_slides
from napari_emmil.viewer.widgets.scale_dialog import ScaleDialog


class PredictionTab(Tab):
    title = "Prediction"

    def __init__(self, napari_viewer: napari.Viewer) -> None:
        super().__init__(napari_viewer)
        ask_slides = partial(pick_slides, self, self.session)
        ask_run = partial(pick_run, self, self.session)
        self.name, self.hint = label(style="heading"), label()
        self.problem = label(style="warning")
        self.steps = {
            "open": button("Open a slide…", SLIDE_TIP, ask_slides, primary=True),
            "load": button("Load a model…", RUN_TIP, ask_run, primary=True),
            "train": button("Train a model", "Go to the Train tab.", lambda: self.panel.show_tab("Train")),
            "scale": button(
                "Give the scale…", "Type the slide's µm per pixel.", self._ask_scale, primary=True
            ),
            "analyse": button(
                "Analyse this slide", "Judge every tissue patch.", self.session.analyse, primary=True
            ),
        }
        self.answer, self.foci, self.maps = AnswerView(self), FociList(self), MapControls(self)
        self.others = OtherTargets(self)
        self.area = label(
            tip="Pen, blur, blood, edges and artefacts are left out. The map “Left out” shows where."
        )
        self.given_scale = button("", "Correct the scale that you gave for this slide.", self._ask_scale)
        self.model = label()
        self.add(
            self.name,
            self.hint,
            self.problem,
            *self.steps.values(),
            self.answer,
            self.others,
            self.foci,
            self.maps.native,
            self.area,
        )
        self.add(self.given_scale)
        self.add(WhyThisAnswer(self), ExportButton(self))
        self.body.addStretch()
        results_tip = "Choose a folder that “emmil predict” wrote elsewhere, to use its results."
        self.add(
            self.model,
            row(
                button("Slide…", SLIDE_TIP, ask_slides),
                button("Model…", RUN_TIP, ask_run),
                button("Results…", results_tip, self._ask_results),
            ),
            label("For research, not for diagnosis.", style="hint"),
        )
        self.watch(self._refresh, "slide", "run", "result", "analysis", "no_answer", "hidden", "training")

    def _refresh(self) -> None:
        session = self.session
        slide, run, result = session.slide, session.run, session.result
        hint, steps = self._next_step()
        show_text(self.name, slide.name if slide else "")
        show_text(self.hint, hint)
        show_text(self.problem, session.no_answer)
        for name, step in self.steps.items():
            step.setVisible(name in steps)
        self.steps["analyse"].setText("Try again" if session.no_answer else "Analyse this slide")
        show_text(self.model, f"Model: {run.folder.name} ({', '.join(run.model.classes)})" if run else "")
        self.given_scale.hide()
        if slide and slide.mpp:
            in_table = bool((entry := session.entry(slide.slide_id)) and entry.stated_mpp)
            # A scan that is paired with features lends them its own scale, which nobody gave.
            is_lent = entry and entry.image and not (in_table or session.study.typed[slide.slide_id].mpp)
            self.given_scale.setVisible(not is_lent)
            scale = f"{slide.mpp:g} µm per pixel"
            self.given_scale.setText(
                f"Scale from the table: {scale}" if in_table else f"Scale as given: {scale}…"
            )
            self.given_scale.setEnabled(not in_table)
        self.area.setVisible(result is not None)
        if result:
            parts = [f"{why.title.lower()} {mm2:.3g} mm²" for why, mm2 in left_out_mm2(result).items() if mm2]
            left_out = f"Left out: {', '.join(parts)}." if parts else "Nothing left out."
            self.area.setText(f"Analysed {analysed_mm2(result):.3g} mm². {left_out}")

    def _next_step(self) -> tuple[str, tuple[str, ...]]:
        session = self.session
        if session.slide is None:
            return "Open a slide, or drop one on the window.", ("open",)
        if session.slide.reader.spacing is None:
            return "This file does not state a credible scale. It can be analysed once you give one.", (
                "scale",
            )
        if session.run is None and session.training:
            return "A model is being trained. The answer appears here when it is ready.", ()
        if session.run is None:
            return "To analyse this slide, load a trained model or train one.", ("load", "train")
        if session.hidden:
            return "Blinded: the answer appears once you give your verdict in the Review tab.", ()
        if session.analysis:
            return "Analysing. The map fills in, and the answer appears when it is final.", ()
        is_whole = session.result and Quality.UNREADABLE not in session.result.quality  # a drive may be back
        return "", () if is_whole else ("analyse",)

    def _ask_results(self) -> None:
        def add(folder: Path) -> None:
            with self.session.reporting():
                self.session.add_results(folder)

        pick_folder(self, "Choose a folder that “emmil predict” wrote", add)

    def _ask_scale(self) -> None:
        slide = self.session.slide

        def tell(mpp: float) -> None:
            if slide is self.session.slide:
                with self.session.reporting():
                    self.session.tell(mpp=mpp)

        if slide:
            ScaleDialog(self, slide.name, tell).open()
