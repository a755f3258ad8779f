name: napari-emmil
display_name: napari-emmil
contributions:
  commands:
    - {id: napari-emmil.read, title: Open a whole-slide image, python_name: "napari_emmil.viewer.reader:get_reader"}
    - {id: napari-emmil.sample, title: Synthetic demo, python_name: "napari_emmil.viewer.sample:demo_sample"}
    - {id: napari-emmil.slides, title: Slides, python_name: "napari_emmil.viewer.tabs.slides.tab:SlidesTab"}
    - {id: napari-emmil.prediction, title: Prediction, python_name: "napari_emmil.viewer.tabs.prediction.tab:PredictionTab"}
    - {id: napari-emmil.review, title: Review, python_name: "napari_emmil.viewer.tabs.review.tab:ReviewTab"}
    - {id: napari-emmil.thresholds, title: Thresholds, python_name: "napari_emmil.viewer.tabs.thresholds.tab:ThresholdsTab"}
    - {id: napari-emmil.train, title: Train, python_name: "napari_emmil.viewer.tabs.train.tab:TrainTab"}
    - {id: napari-emmil.evaluate, title: Evaluate, python_name: "napari_emmil.viewer.tabs.evaluate.tab:EvaluateTab"}
  readers:
    - command: napari-emmil.read
      accepts_directories: true
      filename_patterns: [
        "*.svs", "*.tif", "*.tiff", "*.btf", "*.tf8", "*.tf2", "*.qptiff", "*.ndpi", "*.vms", "*.vmu", "*.scn",
        "*.mrxs", "*.svslide", "*.bif", "*.czi", "*.avs", "*.dcm", "*.dicom", "*.png", "*.jpg", "*.jpeg",
        "*.zarr", "*.ozx", "*.zarr.zip", "*.vsi", "*.isyntax", "*.kfb",
      ]
  sample_data:
    - {command: napari-emmil.sample, key: demo, display_name: Synthetic H&E slide and demo model}
  widgets:
    - {command: napari-emmil.slides, display_name: Slides}
    - {command: napari-emmil.prediction, display_name: Prediction}
    - {command: napari-emmil.review, display_name: Review}
    - {command: napari-emmil.thresholds, display_name: Thresholds}
    - {command: napari-emmil.train, display_name: Train}
    - {command: napari-emmil.evaluate, display_name: Evaluate}
