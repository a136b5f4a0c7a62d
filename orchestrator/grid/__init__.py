"""The grid file: read with line numbers, checked as a whole, expanded into cells."""
