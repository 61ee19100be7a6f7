"""Probes that notice a conflict, and the attention bias that they switch on."""
