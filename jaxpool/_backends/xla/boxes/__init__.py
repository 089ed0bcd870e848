"""Methods for the bins of boxes, and for their gradients."""
