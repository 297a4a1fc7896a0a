"""What follows from a case: shapes, transforms, cost and source. Also builds cases."""
