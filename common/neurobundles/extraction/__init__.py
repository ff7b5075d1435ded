"""Brain extraction for any contrast and age: a small network, its transform, and what it was trained on."""
