"""Methods for a convolution and its two gradients."""
