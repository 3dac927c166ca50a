"""The trading experts and the other commands."""
