"""Methods for the primitives that only move, copy or add up data."""
