"""Writes a ledger in other tools' formats."""
