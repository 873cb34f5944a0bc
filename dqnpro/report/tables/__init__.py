"""The tables of a report, as CSV, Markdown, LaTeX and text for the terminal."""
