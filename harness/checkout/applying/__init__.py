"""Applying a patch where the files are not quite those that it was made on."""
