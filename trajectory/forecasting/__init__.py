"""Univariate forecasters (Mamba4Cast and LightGTS), pre-trained on synthetic series only."""
