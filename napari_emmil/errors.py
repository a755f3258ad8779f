"""Errors that a user can act on. Each message names the file, the cause and the remedy."""


class EmmilError(Exception):
    """Base of every error that is shown as one message, with no traceback."""


class SlideError(EmmilError):
    """A slide cannot be opened or analysed."""


class UnknownScaleError(SlideError):
    """A slide has no credible µm/px, and the user has not given one."""


class NoDiagnosisError(SlideError):
    """A slide was read, but holds nothing to judge: blank, fluorescence or too little tissue."""


class CohortError(EmmilError):
    """A label table cannot be read, or its cohort cannot be trained on."""


class StoreError(EmmilError):
    """A run, result or review is damaged, too new, or cannot be written."""


class StoppedError(EmmilError):
    """Raised by a progress callback to stop the work that called it."""
