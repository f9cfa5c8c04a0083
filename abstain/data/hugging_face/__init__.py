"""A Dataset or DatasetDict from Hugging Face's `datasets`, as a table or as a network's inputs."""
