"""Text-to-speech through the fleet, against each model called directly."""
