"""The parts of tools/speed.py. No module imports an agent at its top, since a rival may belong to another checkout."""
