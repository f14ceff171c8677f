"""Plots. Importing one imports matplotlib, so a result's module does that only when it draws."""
