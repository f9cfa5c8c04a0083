"""Built-in data sets: CIFAR-10, MNIST, UCI tables and synthetic data."""
