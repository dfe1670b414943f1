"""The gateway: OpenAI's routes over pipelines that send their work through the bus."""
