"""Rows and media in."""
