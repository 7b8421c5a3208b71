"""What runs hold on the disk that they share, and their caps."""
