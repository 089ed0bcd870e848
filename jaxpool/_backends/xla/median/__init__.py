"""Methods for the middle elements of windows, and for the taps that hold them."""
