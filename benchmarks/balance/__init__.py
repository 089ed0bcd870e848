"""How evenly the CPU kernels would divide the networks among more threads than there are cores."""
