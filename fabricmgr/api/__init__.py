"""The REST API: parse, authorise, call control, render."""
