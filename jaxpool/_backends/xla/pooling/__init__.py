"""Methods for pooling and its derivatives."""
