"""Opening pictures and videos, and augmenting pictures and sentences."""
