"""How far the runs in a folder have got. This loads no script, and changes nothing."""
