"""Where the speech is: from the VAD's probabilities to spans, and from spans to windows."""
