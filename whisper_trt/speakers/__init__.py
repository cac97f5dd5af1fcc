"""Who spoke: the models that describe voices, and the grouping of what they describe."""
