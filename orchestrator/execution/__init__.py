"""Computing the units that the store lacks, on Ray or in this process."""
