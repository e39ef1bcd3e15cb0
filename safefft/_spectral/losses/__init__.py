"""Losses on spectra: their formulas, the engine that runs them, and the public functions."""
