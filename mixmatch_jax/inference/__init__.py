"""Using a trained classifier: scoring it on prepared data, and predicting on raw files."""
