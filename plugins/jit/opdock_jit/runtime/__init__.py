"""Laying out the recorded launches and their memory, and replaying them in native code."""
