"""Steps on arrays that back ends and operations share."""
