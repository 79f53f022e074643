"""A whole training step, lowered at once so that its launches can run side by side.

virtual   lowering against buffers that have no place yet
ordering  what must wait for what, and on which stream
placing   the tuner's candidates: an order, and a place for each buffer
"""
