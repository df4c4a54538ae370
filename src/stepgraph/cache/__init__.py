"""Caches for the results of nodes that have a `CachePolicy`."""
