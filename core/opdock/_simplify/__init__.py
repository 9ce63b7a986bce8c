"""Stage 3: rewrites that serve every provider, one family to a file."""
