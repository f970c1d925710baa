"""The noise estimator, the denoiser and the deblurrer. `training/` produces their weights."""
