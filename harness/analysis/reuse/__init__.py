"""What follows for a report when runs came from earlier trials."""
