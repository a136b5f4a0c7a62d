"""From a grid to units of work with keys, and to what of them the store lacks."""
