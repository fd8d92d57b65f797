"""The output folder: writes it safely, checks it against the recipes, and removes stale files."""
