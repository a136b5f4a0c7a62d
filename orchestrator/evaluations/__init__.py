"""One file per kind of evaluation: its key, what it needs, how an actor runs it, its metrics."""
