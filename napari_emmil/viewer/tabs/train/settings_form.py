"""The training settings, as a form made from `Settings`, which holds the defaults and the limits."""

from typing import Any, get_args

from magicgui.widgets import CheckBox, ComboBox, LineEdit
from psygnal import Signal
from qtpy.QtWidgets import QCheckBox

from napari_emmil.cohort.numbers import parse_number
from napari_emmil.errors import EmmilError
from napari_emmil.nets.encoders.known import model_of, with_encoder_defaults
from napari_emmil.settings import DeviceName, Filter, Settings, take_options
from napari_emmil.slides.tissue.quality import Quality
from napari_emmil.viewer.tabs.train.command_line import GEOMETRY
from napari_emmil.viewer.tabs.train.questions import ClassQuestions
from napari_emmil.viewer.widgets.controls import tooltip
from napari_emmil.viewer.widgets.forms import form_of

_NUMBERS = {
    "patch_size": "Patch size, px",
    "p1": "Slide threshold",
    "p2": "Class threshold",
    "sigma": "Smoothing",
    "rounds": "Rounds",
    "epochs": "Epochs a round",
    "locations": "Patches a slide",
    "inner_folds": "Inner folds",
    "seed": "Seed",
}
_IN_THE_PAPER = {"p1": "P1", "p2": "P2", "sigma": "Sigma"}
_LISTS = {"covariates": "Clinical columns", "prevalence": "Prevalence", "evidence": "Evidence"}
_CHOSEN = ("preset", "corrections")
_QUICK_MPP = 1.0, 4.0
_QUICK = "Quicker, with less detail: 10X and 2.5X"
_QUICK_COST = (
    "A quarter of the patches, in place of 20X and 5X. The map's cells are twice as wide, and small lesions "
    "and nuclear detail may be missed. On 160 breast images, accuracy was 92% in place of 94%."
)


class SettingsForm:
    """An empty box means the default, which it shows in grey."""

    changed = Signal()

    def __init__(self) -> None:
        defaults = Settings()
        self._fields: dict[str, Any] = {}
        self._given: dict[str, Any] = {}
        self._add(ComboBox(choices=get_args(Settings.model_fields["preset"].annotation)), "preset", "Method")
        self._add_box("encoder", "Encoder", defaults.encoder)
        self._add_box("fine", "Fine µm/px", defaults.mpp[0], "the scale of a patch; 0.5 is 20X")
        self._add_box("coarse", "Coarse µm/px", defaults.mpp[1], "the scale of its surroundings; 2 is 5X")
        self._add(CheckBox(value=True), "two_scales", "Use both scales", "off, only the fine scale is used")
        for name, title in (_NUMBERS | _LISTS).items():
            default = getattr(defaults, name)
            self._add_box(
                name,
                title,
                default if default not in (None, ()) else "none" if name == "covariates" else "automatic",
            )
        self._add_box("site_column", "Site column", "automatic")
        for name in get_args(Filter):
            what = Quality[name.upper()].title.lower()
            tip = "switch it off where such areas may be the diagnosis"
            self._add(CheckBox(value=True), name, f"Leave out: {what}", tip)
        self._add(CheckBox(value=defaults.corrections), "corrections", "Use my marks")
        self._add(ComboBox(choices=get_args(DeviceName)), "device", "Device", "auto takes the fastest")
        self.native = form_of(self._fields.values())
        self.questions = ClassQuestions(self.changed.emit)
        self._defaults = defaults
        self.quick = QCheckBox(_QUICK)
        """Stands for the two scales' boxes. The tab places it beside the time estimate."""
        self.quick.setToolTip(tooltip(_QUICK_COST))
        self.quick.clicked.connect(self._choose_scales)
        self.changed.connect(self._tick_quick)
        for name in ("preset", "encoder"):
            self[name].changed.connect(self._follow_encoder)

    def __getitem__(self, name: str) -> Any:
        return self._fields[name]

    def show(self, settings: Settings) -> None:
        """Fill in what differs from the defaults, and empty the other boxes. What has no box is kept."""
        given = settings.model_dump(include=GEOMETRY, exclude_unset=True)
        given |= settings.model_dump(exclude_defaults=True, exclude_unset=True)
        self._given = dict(given)
        given |= zip(("fine", "coarse"), given.get("mpp", ()), strict=False)
        self.questions.show_answers(settings)
        self["site_column"].value = settings.site_column or ""
        for name in _CHOSEN:
            self[name].value = getattr(settings, name)
        self["encoder"].value = given.get("encoder", "")
        for name in ("fine", "coarse", *_NUMBERS):
            self[name].value = f"{given[name]:.12g}" if name in given else ""
        for name in _LISTS:
            self[name].value = ", ".join(given.get(name, ()))
        self["two_scales"].value = len(with_encoder_defaults(settings).mpp) > 1
        for name in get_args(Filter):
            self[name].value = name not in settings.keep

    def settings(self) -> Settings:
        """Raises `EmmilError` for what cannot be a setting. An empty box stays unset: features may decide."""
        options: dict[str, Any] = (
            self._given | {"mpp": None} | {name: self._number(name) for name in _NUMBERS}
        )
        options |= {name: self[name].value for name in _CHOSEN} | self.questions.answers
        options["site_column"] = self["site_column"].value.strip() or None
        options["encoder"] = self["encoder"].value.strip() or None
        options |= {name: tuple(filter(None, map(str.strip, self[name].value.split(",")))) for name in _LISTS}
        typed = [self._number("fine"), self._number("coarse")][: 1 + self["two_scales"].value]
        if typed != [None] * len(self._defaults.mpp):
            pairs = zip(typed, (self._defaults.mpp[0], Settings().mpp[1]), strict=False)
            options["mpp"] = tuple(default if mpp is None else mpp for mpp, default in pairs)
        options["keep"] = tuple(name for name in get_args(Filter) if not self[name].value) or None
        usual = Settings().model_dump(include={*_CHOSEN, *_LISTS, *self.questions.answers})
        given = {name: value for name, value in options.items() if value not in (None, (), usual.get(name))}
        return with_encoder_defaults(take_options(Settings, given))

    def _choose_scales(self, quick: bool) -> None:
        for name, mpp in zip(("fine", "coarse"), _QUICK_MPP, strict=True):
            self[name].value = f"{mpp:g}" if quick else ""

    def _tick_quick(self) -> None:
        typed = tuple(parse_number(self[name].value.strip()) for name in ("fine", "coarse"))
        self.quick.setChecked(typed == _QUICK_MPP)

    def _follow_encoder(self) -> None:
        """A known foundation model has its own patch size and scales. What the user chose stays."""
        chosen = Settings(preset=self["preset"].value, encoder=self["encoder"].value.strip())
        before, self._defaults = self._defaults, with_encoder_defaults(chosen)
        known = model_of(chosen)
        whose = f", as for {known.title}" if known else ""
        for name, default in {"patch_size": self._defaults.patch_size, "fine": self._defaults.mpp[0]}.items():
            self[name].native.setPlaceholderText(f"{default}{whose}")
        if self["two_scales"].value == (len(before.mpp) > 1) and not self["coarse"].value:
            self["two_scales"].value = len(self._defaults.mpp) > 1

    def _number(self, name: str) -> float | None:
        if not (text := self[name].value.strip()):
            return None
        if (number := parse_number(text)) is None:
            raise EmmilError(
                f"“{self[name].label}” is “{text}”. Type a number, or empty the box for the default."
            )
        return number

    def _add_box(self, name: str, title: str, default: object, tip: str = "") -> None:
        box = LineEdit()
        box.native.setPlaceholderText(str(default))
        self._add(box, name, title, tip)

    def _add(self, widget: Any, name: str, title: str, tip: str = "") -> None:
        tip = tip or Settings.model_fields[name].description or ""
        tip = f"{_IN_THE_PAPER[name]} in the paper: {tip}" if name in _IN_THE_PAPER else tip
        widget.name, widget.label, widget.tooltip = name, title, tooltip(f"{tip[0].upper()}{tip[1:]}.")
        if isinstance(widget, CheckBox):
            widget.text = title
        widget.changed.connect(lambda: self.changed.emit())
        self._fields[name] = widget
