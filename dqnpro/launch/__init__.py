"""How a study is run: by workers on this machine, on GPUs, or by Slurm. launch.py shows how the parts fit together."""
