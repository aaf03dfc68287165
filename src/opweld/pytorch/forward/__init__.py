"""What an op runs: its declaration, a Python host side, or a function of a front end."""
