"""Dictionary transforms and samplers."""
