"""Images, masks and IDX files, and cutting them into batches and tiles."""
