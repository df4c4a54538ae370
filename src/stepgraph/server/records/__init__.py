"""The server's own tables, beside the saver's: threads, runs, assistants and crons."""
