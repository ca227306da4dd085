"""The public verbs. Each opens the model and data, calls the methods, and stamps the result."""
