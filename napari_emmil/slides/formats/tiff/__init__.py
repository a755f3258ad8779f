"""Aperio, OME and plain TIFF, read without OpenSlide: faster, and a bad tile spoils only itself."""
