"""Results as files for other programs: tables, GeoJSON, OME-TIFF, figures and reports."""
