"""One module for each file format. Each implements `io.dataset.Driver`."""
