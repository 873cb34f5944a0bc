"""What to run, as plain data: read from a table of sweeps, a study file or options, and stored in the output folder.

model.py has the types. Only build.py loads scripts, so a stored study can be read anywhere.
"""
