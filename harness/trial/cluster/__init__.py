"""Running a trial on a Ray cluster."""
