"""Results as people read them: a verdict and tables in the terminal, and report.html."""
