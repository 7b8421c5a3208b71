"""A scripted model endpoint, and the agents behind [simulation]."""
