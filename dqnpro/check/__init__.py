"""`dqnpro check`: whether a changed agent still repeats and resumes exactly, and whether its learning rule is sound."""
