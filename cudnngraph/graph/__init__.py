"""The graph of ops, and the pure passes that turn it into steps for a back end."""
