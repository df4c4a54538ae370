"""The protocol's routes, a module for each kind of resource."""
