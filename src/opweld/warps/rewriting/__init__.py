"""Steps that each make one function of another."""
