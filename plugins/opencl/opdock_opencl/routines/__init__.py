"""The host's side of each kernel: its arguments and its grid."""
