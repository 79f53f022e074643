"""Denoise, segment, find objects, autoencode and classify: a ready-made network, data and metric for each."""
