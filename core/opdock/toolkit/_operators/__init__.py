"""The operators of every recording provider, each said once, over the primitives of a `Trace`.

A module that is added here is found by itself.
"""
