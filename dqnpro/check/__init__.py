"""`dqnpro check`: whether a changed agent still repeats, resumes, plays and replays exactly."""
