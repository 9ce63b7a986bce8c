"""Stage 2: the type and shape of every value, from those of the inputs alone."""
