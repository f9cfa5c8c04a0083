# The recipe for tables, with a pretrained encoder for their text beside the n-grams.
base: table.yaml
when: {finetune: base/finetune_text.yaml}
data:
  encoder: sentence-transformers/all-MiniLM-L12-v2@a50ef00143b4d5391434df20ae11632588ac25be
