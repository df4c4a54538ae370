"""What a served graph gets from `langgraph_sdk`: `get_client()` with no URL, and the cache."""
