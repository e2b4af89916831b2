"""`python -m distjax`."""

from distjax.cli import main

main()
