"""Datasets that are not a local folder. Imported only when one is asked for."""
