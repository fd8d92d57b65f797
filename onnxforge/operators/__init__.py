"""What is known about each operator, by domain, name and opset."""
