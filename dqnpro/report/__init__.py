"""The report: run folders and stored pairs become runs, runs become methods, and methods become tables and figures."""
