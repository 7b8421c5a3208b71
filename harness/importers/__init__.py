"""Making a ledger from other tools' results."""
