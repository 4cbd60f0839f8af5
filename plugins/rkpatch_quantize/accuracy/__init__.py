"""Judge a compiled model by its task, on samples that calibration has not seen."""
