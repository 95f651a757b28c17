"""Estimators that turn sound summaries into rain, with their training and storage."""
