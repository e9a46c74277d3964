"""Reading data files into `Records`, and writing results."""
