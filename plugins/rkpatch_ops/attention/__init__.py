"""Rules for attention, position embeddings and caches."""
