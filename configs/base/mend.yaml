# The mend against collapse, for the built-in methods that need it. A user's loss has to ask for it.
mend:
  enabled: true
for_method:
  custom:
    mend: {enabled: false}
  selectivenet:
    mend: {enabled: false}
