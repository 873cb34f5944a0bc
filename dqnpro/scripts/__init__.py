"""An agent's code: loading it, keeping a copy of it, and running it in a process of its own."""
