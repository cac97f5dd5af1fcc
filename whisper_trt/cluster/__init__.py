"""Everything that imports Ray: the server as a Ray Serve application, and batches spread over a cluster."""
