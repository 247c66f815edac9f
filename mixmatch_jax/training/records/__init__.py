"""A run's folder, and the record in it of the inputs that the run began with."""
