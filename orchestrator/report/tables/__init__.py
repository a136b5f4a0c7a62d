"""Tables and their notes, in no particular format."""
