"""LangGraph programs to time. Each function sets one up in a `Place`, and returns a `Trial`."""
