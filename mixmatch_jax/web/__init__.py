"""The labelling page and the prediction service."""
