"""What to run, as plain data: read from a study file or options, and stored in the study's folder."""
