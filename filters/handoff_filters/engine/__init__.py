"""The scanner: text in pieces goes in, and safe text and findings come out."""
