"""For people who write rules: importing, scoring and explaining them."""
