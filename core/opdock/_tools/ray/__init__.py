"""What `opdock.ray` is made of."""
