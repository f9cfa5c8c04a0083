"""Images: reading files, a user's folder of them, embeddings and augmentation."""
