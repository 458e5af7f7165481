# The hub for hf:// addresses.
