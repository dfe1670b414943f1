"""Network parts that several families use."""
