"""The DataModules: public data sets, a user's tables and images, and a user's own code."""
