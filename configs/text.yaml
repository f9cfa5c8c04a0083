# The recipe for tables, with a pretrained encoder for their text beside the n-grams.
base: table.yaml
when: {finetune: base/finetune_text.yaml}
data:
  # Of three small English models, this one had the lowest validation loss on BANKING77.
  # all-MiniLM-L6-v2 was close, at nearly twice the speed, and e5-small-v2 was well behind.
  encoder: sentence-transformers/all-MiniLM-L12-v2@a50ef00143b4d5391434df20ae11632588ac25be
