"""Other people's projects with no edit: `opweld run`, `opweld pip install` and `ow.redirect()`."""
