"""The parts of score.py: reading a set, playing it to the product and to a baseline, and counting."""
