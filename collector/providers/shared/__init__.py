"""What providers are built from: the view of a response, and the readers that they share."""
