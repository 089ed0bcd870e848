"""Traced programs as graphs, and running them with rules applied."""
