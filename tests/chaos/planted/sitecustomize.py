"""Python runs this at start-up when its folder is on PYTHONPATH, so the product needs no hook."""

import os

from bugs import BUGS

for name in os.environ["PLANT"].split(","):
    BUGS[name]()
