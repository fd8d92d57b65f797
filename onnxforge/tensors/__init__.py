"""Element types, stored and seeded values, and the files that hold tensors."""
