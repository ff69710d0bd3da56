"""Options and rendering."""
