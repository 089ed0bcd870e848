"""Methods in standard StableHLO, by operation, and the steps that they share."""
