"""`distjax.train`: planning runs, and the loop that trains, evaluates and saves them."""
