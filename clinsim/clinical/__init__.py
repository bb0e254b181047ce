"""Clinical meaning by rule: expanding abbreviations, finding where two texts disagree, and weighing that in a score."""
