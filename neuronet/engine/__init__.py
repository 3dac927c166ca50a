"""Records nets as lists of OpenCL kernels and replays them."""
