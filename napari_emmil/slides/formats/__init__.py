"""One source of tiles for each family of file formats."""
