"""File formats. They exchange descriptions and arrays, never a `CNet`."""
