"""`dqnpro diagnose`: what a method did to its network, measured at a run's snapshots."""
