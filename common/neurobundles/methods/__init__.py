"""What only one method needs. No method imports another."""
