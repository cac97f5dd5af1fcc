"""Engines in processes of their own, one for each device, and the pool through which their callers reach them."""
