"""From Python descriptions of routines to machine code."""
