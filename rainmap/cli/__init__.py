"""Typer commands: each parses its options, calls one workflow and prints."""
