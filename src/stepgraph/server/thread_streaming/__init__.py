"""The thread-streaming protocol, which `@langchain/react` and `client.threads.stream()` speak.

It is a translation, and stores nothing of its own. A command starts an ordinary run (`commands`),
and a stream reads that run's ordinary events and rewrites them (`stream`, `translation`,
`messages`). So any process can serve any client. To drop the protocol, delete this folder and the
line that includes its router.
"""

from stepgraph.server.thread_streaming.routes import router as router
