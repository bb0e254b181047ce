"""The kinds of evidence that a study can have. What differs between them stays behind `Task`."""
