"""Lays out the charts of the page. The templates draw them."""
