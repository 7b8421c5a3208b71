"""Listing, checking and mining tasks."""
