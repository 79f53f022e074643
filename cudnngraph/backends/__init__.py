"""The back-end interface, and the three back ends behind it."""
