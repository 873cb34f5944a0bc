"""The launcher behind benchmark.sh. cli.py shows how its parts fit together."""
