"""What every other package names: element types, errors and options."""
