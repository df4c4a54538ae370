"""Savers, which keep a thread's checkpoints. They know nothing of graphs."""
