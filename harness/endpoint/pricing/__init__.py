"""What a model call costs, and the published list that prices and windows are frozen from."""
