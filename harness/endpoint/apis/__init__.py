"""The model APIs that Pairtrial speaks."""
