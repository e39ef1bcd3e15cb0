"""`patch`: send torch's own calls to safefft, for code that cannot be edited."""
