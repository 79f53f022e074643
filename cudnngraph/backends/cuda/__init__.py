"""The back end for NVIDIA GPUs: cuDNN for convolutions, NVRTC kernels for the rest."""
