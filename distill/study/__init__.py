"""A study: from a config to steps, from steps to the store, and from the store to a run folder."""
