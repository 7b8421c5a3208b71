"""Writing a ledger in other tools' formats."""
