"""A trained model as a bioimage.io package, which takes stored pixel values and gives what `predict` does."""
