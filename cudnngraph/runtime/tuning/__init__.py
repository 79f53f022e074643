"""The one tuner that serves every back end."""
