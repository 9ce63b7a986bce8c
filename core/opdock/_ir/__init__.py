"""The data that every stage shares: types, graphs and operator schemas."""
