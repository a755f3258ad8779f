"""The napari plugin. This process never imports torch: networks run in a worker."""
