"""The device, and recording and replaying launches on it."""
