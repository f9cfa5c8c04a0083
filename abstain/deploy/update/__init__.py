"""Making a new run from an old one and newly labelled rows."""
