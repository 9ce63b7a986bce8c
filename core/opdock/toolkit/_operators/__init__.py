"""The operators that every recording provider gets, because they need only views, copies and gathers."""
