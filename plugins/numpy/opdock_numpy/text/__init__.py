"""Operators on strings, which are `str` in arrays of dtype object."""
