"""Turning state into bytes and back, exactly."""
