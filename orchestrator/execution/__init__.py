"""Running units on Ray: Tune trials train, and the driver's own actors evaluate."""
