name: napari-emmil
display_name: EM-MIL
