"""File formats: a plain record of a model, to and from a file."""
