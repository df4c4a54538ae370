"""The two ways to run the engine's coroutines: in the calling thread, and under asyncio."""
