"""Makes a ledger from other tools' results."""
