"""The commands that have no MQL5 original. Each parses flags and calls the library."""
