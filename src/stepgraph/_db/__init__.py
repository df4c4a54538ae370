"""Connections to SQLite, Postgres and Redis, shared by savers, stores, caches and the server.

Every connection has one blocking, thread-safe interface. Code is written once against it, and
async callers run that code with `await db.offload(function, *args)`.
"""
