"""Which runs form a method, what it is called, and what it is compared with."""
