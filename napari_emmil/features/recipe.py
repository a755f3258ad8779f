"""How stored features were made. Only those of one recipe can be trained on together, or judged by a run."""

import re

from napari_emmil.settings import Filter, Settings
from napari_emmil.slides.geometry import MPP_AT_1X
from napari_emmil.store.records import Record

IMPORTED = "imported-"
"""Starts the name of an encoder that another program ran, and that we cannot run."""
UNPLACED = IMPORTED + "no-coordinates-"
"""Starts that name where the features say nothing of their patches' places, size or scale."""


def has_map(settings: Settings) -> bool:
    """If not, cells are no places and the geometry is a stand-in: no map, area or focus can be given."""
    return not settings.encoder.startswith(UNPLACED)


class Recipe(Record):
    """All but `checksum` are fields of `Settings`."""

    encoder: str
    checksum: str
    patch_size: int
    mpp: tuple[float, ...]
    keep: tuple[Filter, ...]

    @classmethod
    def of(cls, settings: Settings, encoder: str, checksum: str) -> "Recipe":
        geometry = settings.model_dump(include={"patch_size", "mpp", "keep"})
        return cls(encoder=encoder, checksum=checksum, **geometry)

    def differences(self, other: "Recipe") -> str:
        """This recipe's values and then the other's, by option; empty where the two agree."""
        ours, theirs = self._options(), other._options()
        found = [f"{name} {ours[name]}, not {theirs[name]}" for name in ours if ours[name] != theirs[name]]
        if self.encoder.startswith(UNPLACED) != other.encoder.startswith(UNPLACED):
            return "no coordinates" if self.encoder.startswith(UNPLACED) else "with coordinates"
        if self.encoder != other.encoder and self._overlap[0] == other._overlap[0]:
            found.append(self._other_spacing(other))
        elif self.checksum != other.checksum:
            alike = self.encoder == other.encoder
            found.append(
                f"other weights for --encoder {self.encoder}"
                if alike
                else f"--encoder {self.encoder}, not {other.encoder}"
            )
        return "; ".join(found)

    @property
    def description(self) -> str:
        encoder, overlap = self._overlap
        if encoder.startswith(UNPLACED):
            width = encoder.rpartition("-")[2]
            return f"Features of {width} columns, with no coordinates: there is no smoothing, and no map."
        scales = " and ".join(f"{mpp:g}" for mpp in self.mpp)
        text = f"Features from the encoder {encoder}: {self.patch_size} px at {scales} µm/px."
        doubt = f" If you set no overlap, they were cut at {self._power}." * self._is_clam
        return f"{text} They overlap by {overlap:.0%}.{doubt}" if overlap else text

    @property
    def _overlap(self) -> tuple[str, float]:
        """The name without the share by which imported patches overlap, and that share."""
        found = re.fullmatch(rf"({IMPORTED}.*)-overlap(\d+)", self.encoder)
        return (found[1], int(found[2]) / 100) if found else (self.encoder, 0)

    @property
    def _is_clam(self) -> bool:
        """Its files do not say their magnification, so a higher one looks like overlap."""
        return self.encoder.startswith(f"{IMPORTED}CLAM-")

    @property
    def _power(self) -> str:
        """At which the patches would just touch."""
        mpp = self.mpp[0] * (1 - self._overlap[1])
        return f"{MPP_AT_1X / max(mpp, 1e-3):.2g}X ({mpp:.2g} µm/px)"

    def _other_spacing(self, other: "Recipe") -> str:
        if self._is_clam:
            return f"by their spacing, patches cut at a magnification of {self._power}, not {other._power}"
        return f"patches that overlap by {self._overlap[1]:.0%}, not {other._overlap[1]:.0%}"

    def _options(self) -> dict[str, str]:
        return {
            "--patch-size": str(self.patch_size),
            "--mpp": ",".join(f"{mpp:g}" for mpp in self.mpp),
            "--keep": ",".join(sorted(set(self.keep))) or "nothing",
        }
