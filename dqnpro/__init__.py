"""The tools that work on scripts and run folders from outside. No agent imports them."""
