"""What jaxstack does, as functions that return values. Only this package knows the order of the stages."""
