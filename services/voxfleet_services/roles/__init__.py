"""What each role does with a batch of tasks, whatever the family."""
