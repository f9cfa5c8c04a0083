# In this release, the recipes mended a user's loss too.
mend:
  enabled: true
