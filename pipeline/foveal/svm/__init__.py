"""One-versus-all SVMs: training, calibration and scoring."""
