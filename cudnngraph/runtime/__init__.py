"""Handles, tensors, tuning, memory, and the lifecycle that runs a graph."""
