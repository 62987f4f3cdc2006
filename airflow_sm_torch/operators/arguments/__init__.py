"""How operators take their arguments, and check them."""
