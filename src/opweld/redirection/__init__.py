"""Builds and runs existing projects unchanged: `opweld run`, `opweld pip install` and `ow.redirect()`."""
