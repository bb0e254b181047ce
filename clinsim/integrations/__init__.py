"""Bundles as other libraries' own kinds of model. Each module is named for its library, and only it imports that."""
