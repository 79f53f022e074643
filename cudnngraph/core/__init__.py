"""Flags, descriptors, geometry and errors: the vocabulary that every other package shares."""
