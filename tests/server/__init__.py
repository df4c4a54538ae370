"""The server, as real processes driven by real clients."""
