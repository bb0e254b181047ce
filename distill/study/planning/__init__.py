"""From a config and the files that it names to the models of a study and their steps."""
