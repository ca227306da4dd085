"""Jobs made of several methods, the run folder, resuming and clusters."""
