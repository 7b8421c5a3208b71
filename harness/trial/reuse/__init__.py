"""Taking finished runs from earlier trials into a new one, at its freeze."""
