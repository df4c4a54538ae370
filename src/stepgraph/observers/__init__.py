"""What a run tells the outside: stream chunks, and LangChain's callbacks."""
