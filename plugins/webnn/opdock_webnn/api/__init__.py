"""The objects of the standard."""
