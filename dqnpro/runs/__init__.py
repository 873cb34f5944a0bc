"""A stored run: its folder, its row in runs.csv, its compute record, its code's version and its algorithm."""
