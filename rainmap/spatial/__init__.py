"""Projections, grids, variograms and kriging."""
