"""The PyTorch baseline: the same nets and training step, for timing and for comparing outputs."""
