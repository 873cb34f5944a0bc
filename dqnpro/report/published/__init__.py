"""Other people's results: the files of --scores, --reference and --dopamine."""
