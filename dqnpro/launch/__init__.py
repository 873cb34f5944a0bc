"""How runs are started: by workers on this machine, on GPUs, or by Slurm. launch.py shows how the parts fit."""
