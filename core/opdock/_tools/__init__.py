"""What is built on the core. Only opdock's public modules import it."""
