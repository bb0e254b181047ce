"""Running steps, here or on Ray, and saying how long they will take."""
