"""What each primitive computes."""

import enum


class Kind(enum.Enum):
    """The values name the primitives in a jaxpr."""

    WINDOW_SUM = "window_sum"
    WINDOW_SPREAD = "window_spread"
    WINDOW_EXTREME = "window_extreme"
    WINDOW_WINNER = "window_winner"
    GATHER_WINNERS = "gather_winners"
    SCATTER_WINNERS = "scatter_winners"
    CONV = "conv"
    INPUT_GRADIENT = "conv_input_gradient"
    KERNEL_GRADIENT = "conv_kernel_gradient"
    UNFOLD = "unfold"
    FOLD = "fold"
    WINDOW_MIDDLES = "window_middles"
    FIND_TAPS = "find_taps"
    READ_BOXES = "read_boxes"
    ADD_TO_BOXES = "add_to_boxes"
    BOX_WEIGHT_GRADIENT = "box_weight_gradient"
    COPY_ROWS = "copy_rows"
    COPY_EDGES = "copy_edges"
    READ_SLOTS = "read_slots"
    ADD_TO_SLOTS = "add_to_slots"
    LAST_WRITER = "last_writer"
    COLLAPSE = "collapse"
    ADD_BROADCAST = "add_broadcast"
    MEAN = "mean"
    ROUND_TO_HALF = "round_to_half"
