"""The store: finished results by key, as plain files. Everything else is derived from it."""
