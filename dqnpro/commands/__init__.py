"""One module for each command of `dqnpro`: its options, and the calls that do its work."""
