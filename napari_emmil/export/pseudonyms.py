"""Names that only the holder of a key can link to a slide or a patient."""

import hmac
import os
import re

from napari_emmil.errors import EmmilError


def pseudonym(key: str, text: str) -> str:
    """The same key and text always give the same name. The letter keeps Excel from reading it as a number."""
    if not key.strip():
        raise EmmilError("The pseudonym key is empty, so anyone could undo it. Give a long, secret phrase.")
    return "x" + hmac.digest(os.fsencode(key), os.fsencode(text), "sha256").hex()[:16]


def is_pseudonym(name: str) -> bool:
    return bool(re.fullmatch("x[0-9a-f]{16}", name))
