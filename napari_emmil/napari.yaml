name: napari-emmil
display_name: napari-emmil
contributions:
  commands:
    - {id: napari-emmil.read, title: Open a whole-slide image, python_name: "napari_emmil.viewer.reader:get_reader"}
  readers:
    - command: napari-emmil.read
      accepts_directories: true
      filename_patterns: [
        "*.svs", "*.tif", "*.tiff", "*.btf", "*.tf8", "*.tf2", "*.qptiff", "*.ndpi", "*.vms", "*.vmu", "*.scn",
        "*.mrxs", "*.svslide", "*.bif", "*.czi", "*.avs", "*.dcm", "*.png", "*.jpg", "*.jpeg",
      ]
  widgets: []
