"""When a trial, or one of its arms, stops before the last task."""
