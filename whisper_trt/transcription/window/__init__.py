"""One window to text: its language, its passes through the engine, and the guards on the result."""
