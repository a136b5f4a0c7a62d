"""Running the models that an attack queries, with as little work as possible."""
