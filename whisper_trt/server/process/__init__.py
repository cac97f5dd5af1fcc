"""The server's processes: their ports, their signals, and their starting and stopping."""
