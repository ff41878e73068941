"""What the layers agree on: table schemas, pipeline settings and the lake format."""
