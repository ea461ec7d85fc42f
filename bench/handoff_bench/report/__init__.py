"""A report for people: on a terminal, as a web page, and beside another."""
