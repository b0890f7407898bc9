"""What the cells of a table mean, whether it came as a data frame or from a file."""
