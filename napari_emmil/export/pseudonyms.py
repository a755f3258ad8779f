"""Names that only the holder of a key can link to a slide or a patient."""

import hmac
import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from napari_emmil.errors import EmmilError

KEY_VARIABLE = "EMMIL_PSEUDONYM_KEY"
_LEAST_LENGTH, _LEAST_DIFFERENT = 12, 5


@dataclass(frozen=True)
class Pseudonyms:
    """The same key and text always give the same code. With no key, everything stays as it is."""

    key: str = field(default="", repr=False)

    @classmethod
    def given(cls, key: str | None, key_file: Path | None) -> Self:
        """From an option, a file or the environment. Other users can see only a command's options."""
        if key is not None and key_file:
            raise EmmilError("Give the pseudonym key or its file, not both.")
        if key_file:
            try:
                key = key_file.read_text("utf-8-sig").strip()
            except (OSError, UnicodeError):
                raise EmmilError(f"{key_file} cannot be read. Save the key there as UTF-8 text.") from None
        key = os.environ.get(KEY_VARIABLE) if key is None else key
        if key is not None:
            require_strong(key)
        return cls(key or "")

    def name(self, text: str) -> str:
        return pseudonym(self.key, text) if self.key and text else text

    def id(self, real: str) -> str:
        """In place of a slide's id or another digest, which would link outputs made under different keys."""
        return _code(self.key, f"id {real}")[:32] if self.key and real else real

    @property
    def check(self) -> str:
        """Tells whether two outputs have the same key, and is empty for real names."""
        return self.id("check")[:8] if self.key else ""


def require_strong(key: str) -> None:
    """Slide names are easy to guess, so trying every short key would undo the codes."""
    if len(key.strip()) < _LEAST_LENGTH or len(set(key)) < _LEAST_DIFFERENT:
        raise EmmilError(
            f"The pseudonym key is so short or plain that anyone could guess it. Give a secret phrase of at "
            f"least {_LEAST_LENGTH} characters."
        )


def pseudonym(key: str, text: str) -> str:
    """The letter keeps Excel from reading it as a number."""
    require_strong(key)
    return "x" + _code(key, text)[:16]


def is_pseudonym(name: str) -> bool:
    return bool(re.fullmatch("x[0-9a-f]{16}", name))


def _code(key: str, text: str) -> str:
    return hmac.digest(os.fsencode(key), os.fsencode(text), "sha256").hex()
