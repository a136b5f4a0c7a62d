"""Which figures a study gets, and drawing them."""
