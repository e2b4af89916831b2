"""`distjax bench`."""
