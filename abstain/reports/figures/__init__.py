"""The figures, one file each, and the sheet that they are all drawn on."""
