"""What makes a config a command. No other library code exits or reads the command line."""
