"""`distjax record`: makes a file of starts, from the keyboard or from a run's play."""
