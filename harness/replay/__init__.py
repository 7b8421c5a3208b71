"""Running an arm again on the record of a run, to check that it does the same."""
