"""What the gateway and the workers have in common: settings, messages, errors and the bus."""
