"""Times a script: transcribes the recording, matches the two texts, and asks the model where they differ."""
