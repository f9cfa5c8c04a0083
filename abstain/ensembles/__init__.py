"""The ensemble of the table recipe: its members, and their blend."""
