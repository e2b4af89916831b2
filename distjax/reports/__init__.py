"""`distjax report`: from run folders and CSV files to tables, figures and one page. No JAX."""
