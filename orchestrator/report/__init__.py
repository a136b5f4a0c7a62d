"""Numbers, tables and files, all derived from the store."""
