"""What the core and providers agree on. `opdock.plugin` is its public face."""
