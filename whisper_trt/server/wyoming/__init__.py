"""Wyoming, the protocol of Home Assistant's voice pipelines, on a TCP port of its own."""
