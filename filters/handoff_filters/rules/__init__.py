"""What counts as a secret: rule files, their validation, and the checks that they name."""
