"""One live run: its meter, budget, clock and checkouts."""
