"""What the memory and I/O topics share: one wait can count in both pressure files, so they are measured together."""
