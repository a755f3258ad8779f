"""How stored features were made. Only those of one recipe can be trained on together, or judged by a run."""

from napari_emmil.settings import Filter, Settings
from napari_emmil.store.records import Record

IMPORTED = "imported-"
"""Starts the name of an encoder that another program ran, and that we cannot run."""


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
        if self.checksum != other.checksum:
            alike = self.encoder == other.encoder
            found.append(
                f"other weights for --encoder {self.encoder}"
                if alike
                else f"--encoder {self.encoder}, not {other.encoder}"
            )
        return "; ".join(found)

    def _options(self) -> dict[str, str]:
        return {
            "--patch-size": str(self.patch_size),
            "--mpp": ",".join(f"{mpp:g}" for mpp in self.mpp),
            "--keep": ",".join(sorted(set(self.keep))) or "nothing",
        }
