"""Trained weights as a Hugging Face folder or an adapter, and items as training data."""
