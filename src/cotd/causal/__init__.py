"""What follows a treatment, and its effect on an outcome."""
