"""All that our savers share: deltas, checksums and conflicts. A database adds a `Storage`."""
