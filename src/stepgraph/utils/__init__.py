"""Import paths from early versions of LangGraph, which libraries still use."""
