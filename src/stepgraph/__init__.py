"""Stateful agents as graphs. Start with `stepgraph.graph.StateGraph`."""
