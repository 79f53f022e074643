"""The fit loop, with its batches, metrics and callbacks."""
