"""The review pages: a server on loopback, over one store."""
