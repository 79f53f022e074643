"""Denoise, segment, autoencode and classify: a ready-made network, data and metric for each."""
