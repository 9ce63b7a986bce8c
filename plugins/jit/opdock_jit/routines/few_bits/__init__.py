"""Weights of 2, 4 or 8 bits, with a scale and perhaps a zero point for each block of depth."""
