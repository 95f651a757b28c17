"""Arithmetic on rain through time."""
