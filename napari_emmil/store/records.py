"""The base of everything that is stored as JSON."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

HexId = Annotated[str, Field(pattern="^[0-9a-f]{8,64}$")]
"""Ids become file names, so a stranger's run must not be able to put a path in one."""


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)
