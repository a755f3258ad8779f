"""`python -m napari_emmil` is the `emmil` command."""

from napari_emmil.cli.main import run

run()
