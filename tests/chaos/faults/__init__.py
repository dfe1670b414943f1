"""The faults. Each strikes a process that holds work, and returns a line on what it did."""
