"""The builder's operators. Each checks its arguments and gives the type and shape of its result."""
