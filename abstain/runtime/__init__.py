"""What any part may need: errors, messages, files, text, numerics and process settings."""
