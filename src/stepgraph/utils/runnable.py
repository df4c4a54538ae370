"""A function as a Runnable, under its older import path."""

from langchain_core.runnables.base import RunnableLike

from stepgraph._runnable import RunnableCallable

__all__ = ["RunnableCallable", "RunnableLike"]
