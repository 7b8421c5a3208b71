"""One HTTP call to a model: its request, reply, usage, errors and price."""
