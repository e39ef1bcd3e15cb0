"""`trace` and `why_no_grad`: find where a gradient went wrong."""
