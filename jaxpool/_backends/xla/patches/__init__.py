"""Methods for `unfold` and `fold`."""
