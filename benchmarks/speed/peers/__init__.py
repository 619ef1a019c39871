"""The peers, one module each, so that a worker imports only the one it times."""
