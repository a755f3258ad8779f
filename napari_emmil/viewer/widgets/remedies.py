"""A remedy names options of the command line. The window says it with its own controls."""

import re

_TABLE, _SETTINGS = "“Columns and labels” in the Train tab", "“Settings” in the Train tab"
_QUESTIONS = "“About your classes” in the Train tab"
_EVALUATE = ""  # its few controls are all in view
_CONTROLS = {
    "sheet": ("Excel tab", _TABLE),
    "slide-column": ("Slide column", _TABLE),
    "label-column": ("Label column", _TABLE),
    "target": ("Target", _TABLE),
    "order": ("Order of grades", _TABLE),
    "time-column": ("Time column", _TABLE),
    "event-column": ("Event column", _TABLE),
    "patient-column": ("Patient column", _TABLE),
    "mpp-column": ("µm/px column", _TABLE),
    "patient-table": ("Second table", _TABLE),
    "encoding": ("Text encoding", _TABLE),
    "match-prefix": ("Match slides by the start of their names", _TABLE),
    "preset": ("Method", _SETTINGS),
    "encoder": ("Encoder", _SETTINGS),
    "background-class": ("Does one class mean nothing there?", _QUESTIONS),
    "case-rule": ("Does one positive slide make the patient positive?", _QUESTIONS),
    "prevalence": ("Prevalence", _SETTINGS),
    "patch-size": ("Patch size, px", _SETTINGS),
    "mpp": ("Fine µm/px", _SETTINGS),
    "covariates": ("Clinical columns", _SETTINGS),
    "device": ("Device", _SETTINGS),
    "fold-column": ("Folds from", _EVALUATE),
    "folds": ("Number of folds", _EVALUATE),
    "by": ("Figures by", _EVALUATE),
    "score-as": ("Score as one", _EVALUATE),
}
_PHRASES = {
    "with --slide-mpp, or in": "when you open it, or in",
    "; to predict, --slide-mpp or giving the slide too will also do": "",
    ", or add --overwrite": "",
    "use --match-prefix": "tick --match-prefix",
    "tick --match-prefix or --patient-table": "tick --match-prefix or choose a --patient-table",
}
_OPTION = re.compile(rf"(?<![\w'-])--({'|'.join(_CONTROLS)})(?![\w-])")
_ABOUT_SCENES = re.compile(r" \(--leave-out-scenes [\d,]+\)")
_ABOUT_LABELS = re.compile(r" \(--(merge|leave-out|contains|relabel)( [^)]*)?\)")


def in_window_words(message: str) -> str:
    message = _ABOUT_SCENES.sub(" in the Review tab", message)
    for phrase, words in _PHRASES.items():
        message = message.replace(phrase, words)
    places = [_TABLE] * bool(_ABOUT_LABELS.search(message))
    places += (_CONTROLS[option][1] for option in _OPTION.findall(message))
    message = _OPTION.sub(lambda found: f"“{_CONTROLS[found[1]][0]}”", _ABOUT_LABELS.sub("", message))
    return message + "".join(f" See {place}." for place in dict.fromkeys(places) if place)
