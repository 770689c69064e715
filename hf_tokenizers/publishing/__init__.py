"""Recipes, building, verifying and pushing."""
